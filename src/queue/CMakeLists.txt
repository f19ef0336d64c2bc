ferry_add_module(queue SOURCES queue.c USES base)
