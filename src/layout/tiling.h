// How a large transposition is cut up: into tiles, a tile into strips of columns, and a strip into
// bands of rows. transpose.c says why.
#ifndef FY_LAYOUT_TILING_H
#define FY_LAYOUT_TILING_H

#include "layout/kernels.h"

// A transposed strip fits in this, at the tiling's `buffer_pitch`.
#define FY_STRIP_BUFFER_BYTES (20 * FY_KIB)

typedef struct fy_tiling {
  size_t rows;
  size_t columns;
  size_t first_rows; // The first tiles' sizes bring the others to a line boundary.
  size_t first_columns;
  // Where the destination's rows start at different places in their lines, each row's runs are
  // skewed to meet on line boundaries, and tiles overlap by this much to cover the skew.
  size_t overlap_rows;
  size_t strip_columns;
  size_t band_rows;
  size_t buffer_pitch;
} fy_tiling;

// Memory serves single lines slowly when they are far apart, and a tile that stays in the cache can
// have long runs on only one side.
typedef enum fy_tile_shape {
  FY_TILE_LONG_WRITES,
  FY_TILE_LONG_READS,
} fy_tile_shape;

static inline fy_tile_shape fy_best_tile_shape(void) {
  return fy_cpu_is_intel() ? FY_TILE_LONG_READS : FY_TILE_LONG_WRITES;
}

fy_tiling fy_tiling_plan(const fy_transposition *job, fy_tile_shape shape, bool streams);

// Whether rows that are this far apart compete for a few sets of the cache.
static inline bool fy_pitch_clashes(ptrdiff_t pitch) {
  return pitch % 1024 == 0;
}

#endif
