// Transposes matrices of any size at close to the speed of memory.
#ifndef FY_LAYOUT_TRANSPOSE_H
#define FY_LAYOUT_TRANSPOSE_H

#include "layout/tiling.h"

// With `streams`, writes may bypass the cache, so call the kernels' `fence` afterwards.
void fy_transpose(const fy_transposition *job, fy_tile_shape shape, bool streams);

#endif
