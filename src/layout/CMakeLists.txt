ferry_add_module(
  layout
  SOURCES avx2.c box.c convert.c layout.c packed.c plane.c portable.c sse2.c stretch.c transpose.c
  USES base)
