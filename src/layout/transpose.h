// Transposes matrices of any size at close to the speed of memory.
#ifndef FY_LAYOUT_TRANSPOSE_H
#define FY_LAYOUT_TRANSPOSE_H

#include "layout/kernels.h"

// If it `streams`, the caller must fence afterwards.
void fy_transpose(const fy_transposition *job, bool streams);

#endif
