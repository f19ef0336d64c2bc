ferry_add_module(pinned SOURCES heap.c mappings.c pool.c ranges.c reservation.c supply.c USES base)
