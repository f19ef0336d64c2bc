// AVX-512 pays where it lets a store fill a whole cache line: in streaming, and in blocks of large
// cells. For the rest, gathering and scattering four lanes costs what the width gains.
#include "layout/kernels.h"

#ifdef __x86_64__
#define VECTOR_BYTES 64
#include "layout/vector_blocks.h"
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

static void pack(uint8_t *to, const uint8_t *from, size_t packed_bytes, fy_packing packing) {
  fy_avx2_kernels.pack(to, from, packed_bytes, packing);
}

static void unpack(uint8_t *to, const uint8_t *from, size_t packed_bytes, fy_packing packing) {
  fy_avx2_kernels.unpack(to, from, packed_bytes, packing);
}

const fy_kernels fy_avx512_kernels = {transpose, pack, unpack, stream, fence};
#endif
