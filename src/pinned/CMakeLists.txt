ferry_add_module(pinned
  SOURCES blocks.c growth.c heap.c mappings.c ranges.c reservation.c supply.c
  USES base)
