cmake_minimum_required(VERSION 3.22)

file(STRINGS include/ferry/version.h version_line REGEX "define FERRY_VERSION \"")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(ferry VERSION ${version} DESCRIPTION "A GPU transfer manager for XLA" LANGUAGES NONE)
include(cmake/Compiler.cmake)

option(FERRY_BUILD_TESTS "Build the tests, which need CMocka" OFF)
option(FERRY_BUILD_TOOLS "Build the tools, benchmarks and examples" ${PROJECT_IS_TOP_LEVEL})
option(FERRY_BUILD_PYTHON "Build the Python package, importable from <build>/python" OFF)
option(FERRY_WERROR "Treat warnings as errors" OFF)
option(FERRY_REQUIRE_SDKS "Fail where a missing SDK would skip a test" OFF)
set(FERRY_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")
set(FERRY_DOWNLOAD_DIR "" CACHE STRING
    "Where to download XLA's headers if they are missing, from the build folder; empty for never")
set(FERRY_XLA_PREFIX "" CACHE PATH "Where XLA's C++ is, for the adapter and the benchmark's peers")

include(GNUInstallDirs)
include(cmake/Targets.cmake)

add_subdirectory(src)
add_subdirectory(src/xla)

if(FERRY_BUILD_TOOLS)
  add_subdirectory(tools)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()

if(FERRY_XLA_PREFIX)
  include(cmake/RealXla.cmake)
  add_subdirectory(adapters/xla)
  if(FERRY_XLA_IS_CURRENT)
    add_subdirectory(bench/peers/xla)
  endif()
endif()

if(FERRY_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Install.cmake)

if(FERRY_BUILD_PYTHON)
  add_subdirectory(python)
endif()
