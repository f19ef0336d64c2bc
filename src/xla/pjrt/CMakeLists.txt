if(NOT TARGET ferry_pjrt_headers)
  message(WARNING "PJRT is left out of libferry_xla, because pjrt_c_api.h was not found. Run `pip "
                  "install xla-cpu-pjrt`, or set FERRY_PJRT_INCLUDE_DIR to the folder that holds it.")
  target_sources(ferry_xla PRIVATE absent.c)
  return()
endif()

target_sources(ferry_xla PRIVATE
  arguments.c array.c buffer_lock.c channels.c client.c compile.c connect.c devices.c endings.c
  executable.c execution.c handlers.c hlo.c launch.c listeners.c mlir_bytecode.c mlir_text.c
  placement.c plugin.c proto.c scheduler.c serialize.c signature.c transfers.c watch.c wrap.c)
target_link_libraries(ferry_xla PRIVATE ferry_pjrt_headers ${CMAKE_DL_LIBS})
