include(${PROJECT_SOURCE_DIR}/cmake/XlaHeaders.cmake)

if(NOT TARGET ferry_ffi_headers)
  message(STATUS "Skipping libferry_xla: XLA's FFI header was not found. Run `pip install jaxlib`, "
                 "or set FERRY_XLA_INCLUDE_DIR to the folder that holds xla/ffi/api/c_api.h.")
  return()
endif()

add_library(ferry_xla SHARED
  error.c ffi/abort_warnings.c ffi/api.c ffi/attachments.c ffi/attributes.c ffi/buffers.c
  ffi/devices.c ffi/diagnosis.c ffi/dispatch.c
  ffi/feeds.c ffi/functions.c ffi/handlers.c ffi/joint_stop.c ffi/labels.c ffi/open_joins.c
  ffi/probe.c ffi/results.c ffi/runs.c ffi/sequences.c ffi/shards.c ffi/sites.c
  ffi/stop_points.c ffi/wait_hooks.c)
add_library(ferry::ferry_xla ALIAS ferry_xla)
target_include_directories(ferry_xla PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(ferry_xla PUBLIC ferry PRIVATE ferry_common ferry_ffi_headers Threads::Threads)
ferry_freeze_library(ferry_xla ferry_xla.map)
set_target_properties(ferry_xla PROPERTIES INSTALL_RPATH $ORIGIN)

add_subdirectory(pjrt)
