# scripts/fuzz builds these with libFuzzer and runs them.
option(FERRY_FUZZ "Link the fuzz targets to libFuzzer, which needs Clang" OFF)

if(FERRY_FUZZ AND NOT CMAKE_C_COMPILER_ID MATCHES "Clang")
  message(WARNING "FERRY_FUZZ needs Clang, so the fuzz targets will only replay their inputs")
endif()

# Builds <name>.c as fuzz_<name>, with coverage of LIBRARIES to guide libFuzzer. With or without
# libFuzzer, a CTest test runs it once on each input kept in tests/data/fuzz/<name>.
function(ferry_add_fuzzer name)
  cmake_parse_arguments(fuzzer "" "" "LIBRARIES" ${ARGN})
  set(target fuzz_${name})
  add_executable(${target} ${name}.c)
  target_link_libraries(${target} PRIVATE ${fuzzer_LIBRARIES})

  if(FERRY_FUZZ AND CMAKE_C_COMPILER_ID MATCHES "Clang")
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
    foreach(library IN LISTS fuzzer_LIBRARIES)
      target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
      target_link_options(${library} PUBLIC -fsanitize=fuzzer-no-link)
    endforeach()
  else()
    target_sources(${target} PRIVATE replay.c)
  endif()

  file(GLOB inputs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/data/fuzz/${name}/*)
  add_test(NAME ${target} COMMAND ${target} ${inputs})
  set_tests_properties(${target} PROPERTIES TIMEOUT 300)
endfunction()

ferry_add_fuzzer(shape_parser LIBRARIES ferry_shape)
ferry_add_fuzzer(stored_sizes LIBRARIES ferry_outfeed ferry_feed ferry_transfer ferry_value ferry_layout)

# libferry_xla does not export its readers of MLIR, which need none of XLA's headers.
ferry_add_fuzzer(mlir_module LIBRARIES ferry_base)
target_sources(fuzz_mlir_module PRIVATE ${PROJECT_SOURCE_DIR}/src/xla/pjrt/mlir_bytecode.c
                                        ${PROJECT_SOURCE_DIR}/src/xla/pjrt/mlir_text.c)

if(TARGET ferry_xla)
  ferry_add_fuzzer(attributes LIBRARIES ferry_xla_frame ferry_xla)
  if(FERRY_FUZZ AND CMAKE_C_COMPILER_ID MATCHES "Clang")
    target_compile_options(ferry_callback PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endif()

if(TARGET pjrt_standin)
  ferry_add_fuzzer(saved_executable LIBRARIES ferry_xla)
  target_link_libraries(fuzz_saved_executable PRIVATE pjrt_standin)
  target_include_directories(fuzz_saved_executable PRIVATE ${PROJECT_SOURCE_DIR}/src ..)
  target_compile_definitions(fuzz_saved_executable
                             PRIVATE STANDIN_PLUGIN="$<TARGET_FILE:pjrt_standin>")
endif()
