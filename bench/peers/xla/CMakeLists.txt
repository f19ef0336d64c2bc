add_library(ferry_xla_peers MODULE kernels.cc peers.cc transfers.cc)
target_include_directories(ferry_xla_peers PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(ferry_xla_peers PRIVATE ferry_xla_adapter)
set_target_properties(ferry_xla_peers PROPERTIES UNITY_BUILD ON)
# XLA's threads and static objects do not survive dlclose.
target_link_options(ferry_xla_peers PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
