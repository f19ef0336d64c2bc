ferry_add_module(shape
  SOURCES build.c compare.c parse.c print.c scan.c shape.c stack.c transform.c types.c
  USES base)
