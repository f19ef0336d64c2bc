add_subdirectory(generator)

ferry_add_module(platform
  SOURCES host.c host_memory.c host_stream.c platform.c
  USES base)
ferry_target_pointer_bytes(ferry_platform)
