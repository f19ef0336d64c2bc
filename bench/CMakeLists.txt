# It links ferry's modules rather than the library, to set the copy threads and to time staging.
add_executable(ferry-bench
  algorithms.c calls.c cargo.c client.c cold.c counts.c cpu_time.c devices.c duplex.c free_link.c
  hardware.c harness.c host.c host_memory.c main.c packing.c pinning.c pool.c queue.c queued.c
  readback.c relayout.c report.c rig.c scaling.c sizes.c together.c transfer.c trees.c trip.c
  peers/plain_queue.c peers/real_xla.c peers/xla_gpu.c
  raw/host.c raw/raw.c raw/symbols.c
  ${PROJECT_SOURCE_DIR}/tests/standin/open.c)
target_include_directories(ferry-bench PRIVATE . ${PROJECT_SOURCE_DIR}/src
                                               ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(ferry-bench PRIVATE ferry::ferry_static m)
# Where it looks for XLA's peers.
set_target_properties(ferry-bench PROPERTIES BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
