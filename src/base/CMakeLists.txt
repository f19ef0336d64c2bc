# libferry_xla links these objects too. They use only libferry's public calls and fy_out_of_memory.
ferry_add_module(common SOURCES format.c mutex.c registry.c signal.c sized.c worker.c)

ferry_add_module(base SOURCES error.c event.c fork.c log.c numa.c parallel.c trace.c version.c wait.c
                 USES common)
