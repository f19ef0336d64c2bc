// Copies a two-dimensional grid of cells between any two strided arrangements.
#ifndef FY_LAYOUT_PLANE_H
#define FY_LAYOUT_PLANE_H

#include "layout/kernels.h"

typedef struct fy_plane_axis {
  size_t size;
  ptrdiff_t to_stride;
  ptrdiff_t from_stride;
} fy_plane_axis;

typedef struct fy_plane {
  uint8_t *to;
  const uint8_t *from;
  size_t cell_bytes; // An element, or a run of them that is contiguous on both sides.
  fy_plane_axis inner;
  fy_plane_axis outer;
} fy_plane;

// Picks the fastest method. With `streams`, call the kernels' `fence` afterwards: see kernels.h.
void fy_plane_copy(fy_plane plane, bool streams);

// The general method: cell by cell, in blocks that stay in the cache.
void fy_plane_copy_cells(const fy_plane *plane);

#endif
