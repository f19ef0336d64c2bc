add_subdirectory(generator)

ferry_add_module(platform
  SOURCES cuda.c exit_gate.c gpu_load.c gpu_memory.c gpu_primitives.c gpu_scope.c host.c
          host_memory.c host_stream.c library.c numa.c nvtx.c platform.c rocm.c tracing.c
  USES base layout)
ferry_target_pointer_bytes(ferry_platform)
