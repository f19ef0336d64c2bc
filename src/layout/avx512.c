// AVX-512 pays where it lets a store fill a whole cache line: in streaming, packing, and blocks of
// large cells. For the rest, gathering and scattering four lanes costs what the width gains.
#include "layout/kernels.h"

#ifdef __x86_64__
#define VECTOR_BYTES 64
#define NARROWER_KERNELS fy_avx2_kernels
#include "layout/vector_blocks.h"
#include "layout/vector_packing.h"
#include "layout/vector_stream.h"

static VECTOR_TARGET void transpose(const fy_transposition *job) {
  bool fills_lines = fy_min(job->rows, job->columns) * job->cell_bytes >= VECTOR_BYTES &&
                     ((uintptr_t)job->to | (uintptr_t)job->to_pitch) % FY_CACHE_LINE == 0;
  if (fills_lines && job->cell_bytes == 4) {
    transpose_blocks(*job, 4);
  } else if (fills_lines && job->cell_bytes == 8) {
    transpose_blocks(*job, 8);
  } else {
    fy_avx2_kernels.transpose(job);
  }
}

// Splitting nibbles is limited by the cache, which Zen 5 fills faster with the narrower stores.
static void unpack_any(uint8_t *to, const uint8_t *from, size_t packed_bytes, fy_packing packing) {
  (packing.bits == 4 ? fy_avx2_kernels.unpack : unpack)(to, from, packed_bytes, packing);
}

const fy_kernels fy_avx512_kernels = {transpose, pack, unpack_any, stream, fence};
#endif
