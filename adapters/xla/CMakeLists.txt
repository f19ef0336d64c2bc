add_library(ferry_xla_adapter STATIC
  feeds.cc literals.cc manager.cc registration.cc shapes.cc transfers.cc)
if(FERRY_XLA_IS_CURRENT)
  target_sources(ferry_xla_adapter PRIVATE
    pjrt/access.cc pjrt/buffer.cc pjrt/client.cc pjrt/host_memory.cc pjrt/raw_buffer.cc
    pjrt/upload.cc)
endif()
target_include_directories(ferry_xla_adapter PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(ferry_xla_adapter PUBLIC ferry::ferry ferry_real_xla)
# XLA's headers take far longer to compile than these files do, so they are read only once.
set_target_properties(ferry_xla_adapter PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
