ferry_add_module(base SOURCES error.c fork.c log.c mutex.c numa.c parallel.c sized.c trace.c version.c wait.c worker.c)
