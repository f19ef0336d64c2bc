#include "layout/kernels.h"

#ifdef __x86_64__
#define VECTOR_BYTES 16
#define NARROWER_KERNELS fy_portable_kernels
#include "layout/vector_packing.h"
#include "layout/vector_stream.h"
#include "layout/vector_transpose.h"

const fy_kernels fy_sse2_kernels = {transpose, pack, unpack, stream, fence};
#endif
