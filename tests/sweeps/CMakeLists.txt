add_library(sweeps STATIC sweep.c)
target_include_directories(sweeps PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(sweeps PUBLIC cargo ferry_standin failing_malloc PkgConfig::CMOCKA)
# Under ThreadSanitizer a run takes ten times as long, and neighbouring runs race alike.
if(FERRY_SANITIZE MATCHES thread)
  target_compile_definitions(sweeps PRIVATE SWEEP_STRIDE=11)
else()
  target_compile_definitions(sweeps PRIVATE SWEEP_STRIDE=1)
endif()

# The `load` suite runs them on the other stand-ins too.
foreach(topic IN ITEMS transfers feeds calls)
  ferry_add_test(sweep_${topic}_test SOURCES ${topic}_test.c LIBRARIES sweeps)
  ferry_add_standin_test(sweep_${topic}_test PERSONALITIES cuda-13.0 hip-7.0)
endforeach()
