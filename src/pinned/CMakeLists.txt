ferry_add_module(pinned SOURCES heap.c pool.c ranges.c supply.c USES base)
