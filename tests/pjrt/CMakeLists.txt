add_library(pjrt_absent OBJECT ${PROJECT_SOURCE_DIR}/src/xla/pjrt/absent.c)
target_link_libraries(pjrt_absent PRIVATE ferry_base)
ferry_add_test(pjrt_absent_test SOURCES absent_test.c LIBRARIES pjrt_absent ferry_base)

if(NOT TARGET ferry_xla OR NOT TARGET ferry_pjrt_headers)
  ferry_skip_test(pjrt "XLA's headers were not found; run `pip install jaxlib xla-cpu-pjrt`")
  return()
endif()
add_custom_target(pjrt_tests)
add_dependencies(pjrt_tests pjrt_absent_test)

function(add_pjrt_test topic plugin)
  ferry_add_test(pjrt_${topic}_test SOURCES ${topic}_test.c LIBRARIES ${ARGN})
  set_tests_properties(pjrt_${topic}_test PROPERTIES ENVIRONMENT FERRY_PJRT_PLUGIN=${plugin})
  add_dependencies(pjrt_tests pjrt_${topic}_test)
endfunction()

add_library(pjrt_rig STATIC rig.c)
target_include_directories(pjrt_rig PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(pjrt_rig PRIVATE FERRY_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
target_link_libraries(pjrt_rig PUBLIC ferry_xla ferry_standin PkgConfig::CMOCKA)

add_library(pjrt_standin SHARED plugin/client.c plugin/execution.c plugin/programs.c
                                plugin/queries.c ${PROJECT_SOURCE_DIR}/src/xla/pjrt/proto.c)
target_include_directories(pjrt_standin PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(pjrt_standin PUBLIC ferry_pjrt_headers
                                   PRIVATE ferry ferry_standin Threads::Threads)
add_library(pjrt_standin_rig STATIC standin_rig.c)
target_link_libraries(pjrt_standin_rig PUBLIC pjrt_rig pjrt_standin)

set(standin $<TARGET_FILE:pjrt_standin>)
add_pjrt_test(channels ${standin} pjrt_standin_rig)
add_pjrt_test(loading ${standin} pjrt_standin_rig ferry_xla_frame)
add_pjrt_test(backlog ${standin} pjrt_standin_rig)
add_pjrt_test(types ${standin} pjrt_standin_rig)
add_pjrt_test(borrowing ${standin} pjrt_standin_rig Threads::Threads)
add_pjrt_test(listeners ${standin} pjrt_standin_rig)
foreach(topic IN ITEMS backlog channels listeners loading)
  ferry_add_standin_test(pjrt_${topic}_test PERSONALITIES cuda-13.0 hip-7.0
                         ENVIRONMENT FERRY_PJRT_PLUGIN=${standin} FERRY_STANDIN_DEVICES=4)
endforeach()

# Only code that is linked into the program can have its allocations failed.
add_pjrt_test(sweep ${standin} pjrt_standin_rig failing_malloc ferry_common)
target_sources(pjrt_sweep_test PRIVATE $<TARGET_OBJECTS:ferry_xla>)

add_pjrt_test(mlir ${standin} pjrt_rig failing_malloc ferry_common)
target_sources(pjrt_mlir_test PRIVATE $<TARGET_OBJECTS:ferry_xla>)

if(TARGET pjrt_channels)
  add_test(NAME pjrt_channels_example COMMAND pjrt_channels ${standin})
  add_dependencies(pjrt_tests pjrt_adopt pjrt_channels pjrt_loop)
endif()

# ThreadSanitizer cannot see how a real plugin's threads synchronize.
if(FERRY_SANITIZE MATCHES thread)
  return()
endif()
find_file(FERRY_PJRT_PLUGIN xla_cpu_pjrt.so HINTS ${FERRY_PJRT_INCLUDE_DIR}/.. NO_DEFAULT_PATH
          DOC "The CPU plugin that the PJRT tests run on")
if(NOT FERRY_PJRT_PLUGIN)
  ferry_skip_test(pjrt_real_plugin "run `pip install xla-cpu-pjrt`, or set FERRY_PJRT_PLUGIN")
  return()
endif()

foreach(topic IN ITEMS callbacks donation execution partitions programs values)
  add_pjrt_test(${topic} ${FERRY_PJRT_PLUGIN} pjrt_rig)
endforeach()

add_library(pjrt_front_end STATIC front_end.c)
target_link_libraries(pjrt_front_end PUBLIC pjrt_rig ferry_pjrt_headers ferry_ffi_headers
                                     PRIVATE ${CMAKE_DL_LIBS})
foreach(topic IN ITEMS adoption failures operations wrap)
  add_pjrt_test(${topic} ${FERRY_PJRT_PLUGIN} pjrt_front_end Threads::Threads)
endforeach()

add_pjrt_test(page ${FERRY_PJRT_PLUGIN} pjrt_front_end)
foreach(page IN ITEMS pjrt pjrt-adopt pjrt-executions)
  add_custom_command(OUTPUT page-${page}.h
    COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/docs/${page}.md -DOUTPUT=page-${page}.h
            -P ${PROJECT_SOURCE_DIR}/tests/manual/extract.cmake
    DEPENDS ${PROJECT_SOURCE_DIR}/docs/${page}.md ${PROJECT_SOURCE_DIR}/tests/manual/extract.cmake)
  target_sources(pjrt_page_test PRIVATE page-${page}.h)
endforeach()
target_include_directories(pjrt_page_test PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

if(TARGET pjrt_loop)
  add_test(NAME pjrt_adopt_example COMMAND pjrt_adopt ${FERRY_PJRT_PLUGIN})
  add_test(NAME pjrt_loop_example COMMAND pjrt_loop ${FERRY_PJRT_PLUGIN})
  # To get as far as this complaint, the example's program has to be valid StableHLO.
  add_test(NAME pjrt_channels_example_is_valid COMMAND pjrt_channels ${FERRY_PJRT_PLUGIN})
  set_tests_properties(pjrt_channels_example_is_valid PROPERTIES
                       PASS_REGULAR_EXPRESSION "(send|recv).* is not supported by XLA:CPU")
endif()
