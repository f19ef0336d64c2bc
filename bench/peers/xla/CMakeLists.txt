add_library(ferry_xla_peers MODULE peers.cc)
target_link_libraries(ferry_xla_peers PRIVATE ferry_real_xla)
# Packing is inline in XLA's headers, so it gets the best code that the compiler has for this CPU.
target_compile_options(ferry_xla_peers PRIVATE -O3 -g0 -march=native)
# XLA's threads and static objects do not survive dlclose.
target_link_options(ferry_xla_peers PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
