include(${PROJECT_SOURCE_DIR}/cmake/XlaHeaders.cmake)

if(NOT TARGET ferry_ffi_headers)
  message(STATUS "Skipping libferry_xla: XLA's FFI header was not found. Run `pip install jaxlib`, "
                 "or set FERRY_XLA_INCLUDE_DIR to the folder that holds xla/ffi/api/c_api.h.")
  return()
endif()

# It has its own copy of the few base helpers that it uses, since libferry does not export them.
add_library(ferry_xla SHARED
  attachments.c attributes.c buffers.c call.c devices.c error.c feeds.c handlers.c labels.c
  results.c runs.c sites.c ../base/mutex.c)
add_library(ferry::ferry_xla ALIAS ferry_xla)
target_include_directories(ferry_xla PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(ferry_xla PUBLIC ferry PRIVATE ferry_ffi_headers Threads::Threads)
# XLA keeps the handlers' addresses for good, and threads free their caches as they exit.
target_link_options(ferry_xla PRIVATE LINKER:-z,nodelete)
set_target_properties(ferry_xla PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION 0 INSTALL_RPATH $ORIGIN)

if(NOT TARGET ferry_pjrt_headers)
  message(STATUS "libferry_xla will lack ferry/pjrt.h: pjrt_c_api.h was not found. Run `pip install "
                 "xla-cpu-pjrt`, or set FERRY_PJRT_INCLUDE_DIR to the folder that holds it.")
  return()
endif()

target_sources(ferry_xla PRIVATE
  pjrt/arguments.c pjrt/array.c pjrt/client.c pjrt/executable.c pjrt/execution.c pjrt/latch.c
  pjrt/launch.c pjrt/plugin.c pjrt/proto.c pjrt/scheduler.c pjrt/serialize.c pjrt/signature.c
  ../base/sized.c)
target_link_libraries(ferry_xla PRIVATE ferry_pjrt_headers ${CMAKE_DL_LIBS})
