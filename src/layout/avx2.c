#include "layout/kernels.h"

#ifdef __x86_64__
#define VECTOR_BYTES 32
#define NARROWER_KERNELS fy_sse2_kernels
#include "layout/vector_packing.h"
#include "layout/vector_stream.h"
#include "layout/vector_transpose.h"

const fy_kernels fy_avx2_kernels = {transpose, pack, unpack, stream, fence};
#endif
