ferry_add_module(
  layout
  SOURCES avx2.c avx512.c axes.c batch.c box.c convert.c interleave.c neon.c packed.c plane.c
          portable.c sse2.c stretch.c tiling.c transpose.c
  USES base)
