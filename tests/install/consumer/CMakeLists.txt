# A user's project. It builds the program SOURCE against an installed ferry, or with FERRY_URL
# against one that it fetches.
cmake_minimum_required(VERSION 3.22)
project(consumer C)

if(FERRY_URL)
  include(FetchContent)
  FetchContent_Declare(ferry GIT_REPOSITORY ${FERRY_URL} GIT_TAG ${FERRY_COMMIT})
  FetchContent_MakeAvailable(ferry)
else()
  find_package(ferry 0.1 REQUIRED)
endif()

add_executable(shared ${SOURCE})
target_link_libraries(shared PRIVATE ferry::ferry)
add_executable(static ${SOURCE})
target_link_libraries(static PRIVATE ferry::ferry_static)
