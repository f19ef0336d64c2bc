add_library(pjrt_absent OBJECT ${PROJECT_SOURCE_DIR}/src/xla/pjrt/absent.c)
target_link_libraries(pjrt_absent PRIVATE ferry_base)
ferry_add_test(pjrt_absent_test SOURCES absent_test.c LIBRARIES pjrt_absent ferry_base)

# The rest belongs to the pjrt suite, which installs the header and a real plugin.
if(NOT TARGET ferry_xla OR NOT TARGET ferry_pjrt_headers)
  return()
endif()

add_library(pjrt_rig STATIC rig.c)
target_include_directories(pjrt_rig PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(pjrt_rig PUBLIC ferry_xla ferry_standin PkgConfig::CMOCKA)

find_file(FERRY_PJRT_PLUGIN xla_cpu_pjrt.so HINTS ${FERRY_PJRT_INCLUDE_DIR}/.. NO_DEFAULT_PATH
          DOC "The CPU plugin that the PJRT tests run on")
foreach(topic IN ITEMS donation execution programs values)
  ferry_add_test(pjrt_${topic}_test SOURCES ${topic}_test.c LIBRARIES pjrt_rig)
  set_tests_properties(pjrt_${topic}_test PROPERTIES
                       ENVIRONMENT FERRY_PJRT_PLUGIN=${FERRY_PJRT_PLUGIN})
endforeach()
