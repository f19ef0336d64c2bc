add_library(standin_ptx OBJECT
  addresses.c barriers.c bits.c compare.c control.c convert.c float.c formats.c functions.c
  instructions.c integer.c launch.c memory.c mnemonics.c module.c schedule.c support.c tokens.c
  variables.c warp.c)
target_include_directories(standin_ptx PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(standin_ptx PUBLIC m)
# Kernels of millions of threads must be quick in a debug build too, and a product must be rounded
# before it is added. Like the engine, a kernel stays out of ThreadSanitizer's sight.
target_compile_options(standin_ptx PRIVATE -O2 -ffp-contract=off -fno-sanitize=thread)

foreach(topic driver results)
  ferry_add_test(standin_ptx_${topic}_test SOURCES checks/${topic}_test.c LIBRARIES standin_ptx)
endforeach()
