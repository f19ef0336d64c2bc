#include "layout/kernels.h"

#ifdef FY_HAS_NEON
#define VECTOR_BYTES 16
#define NARROWER_KERNELS fy_portable_kernels
#include "layout/vector_packing.h"
#include "layout/vector_transpose.h"

// Arm's non-temporal store is only a hint, so long copies are left to the C library.
const fy_kernels fy_neon_kernels = {transpose, pack, unpack, fy_portable_stream, fy_portable_fence};
#endif
