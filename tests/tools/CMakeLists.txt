# Runs the commands as a user would.
ferry_add_test(tools_test SOURCES tools_test.c LIBRARIES ferry ferry_standin)
target_compile_definitions(tools_test PRIVATE FERRY_BIN="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
  HAS_PJRT=$<AND:$<TARGET_EXISTS:ferry_xla>,$<TARGET_EXISTS:ferry_pjrt_headers>>)
add_dependencies(tools_test ferry-info stream_file)
ferry_add_standin_test(tools_test PERSONALITIES cuda-13.0 hip-6.3 SCHEDULES random)
