// The kernels in plain C, for processors that have no vector kernels and for those kernels'
// remainders.
#include <string.h>

#include "layout/kernels.h"
#include "layout/plane.h"

static void transpose(const fy_transposition *job) {
  ptrdiff_t cell = (ptrdiff_t)job->cell_bytes;
  fy_plane_copy_cells(&(fy_plane){.to = job->to,
                                  .from = job->from,
                                  .cell_bytes = job->cell_bytes,
                                  .inner = {job->rows, cell, job->from_pitch},
                                  .outer = {job->columns, job->to_pitch, cell}});
}

FY_SPECIALIZED void pack_as(uint8_t *restrict to, const uint8_t *restrict from, size_t packed_bytes,
                            fy_packing packing) {
  for (size_t i = 0; i < packed_bytes; i++) {
    unsigned byte = 0;
    FY_UNROLL
    for (size_t element = 0; element < fy_per_byte(packing); element++) {
      byte |= (*from++ & fy_packed_mask(packing)) << fy_packed_shift(packing, element);
    }
    to[i] = (uint8_t)byte;
  }
}

FY_SPECIALIZED void unpack_as(uint8_t *restrict to, const uint8_t *restrict from,
                              size_t packed_bytes, fy_packing packing) {
  for (size_t i = 0; i < packed_bytes; i++) {
    unsigned byte = from[i];
    FY_UNROLL
    for (size_t element = 0; element < fy_per_byte(packing); element++) {
      *to++ = (uint8_t)((byte >> fy_packed_shift(packing, element)) & fy_packed_mask(packing));
    }
  }
}

static void pack(uint8_t *to, const uint8_t *from, size_t packed_bytes, fy_packing packing) {
  FY_FOR_PACKING(packing, pack_as, to, from, packed_bytes);
}

static void unpack(uint8_t *to, const uint8_t *from, size_t packed_bytes, fy_packing packing) {
  FY_FOR_PACKING(packing, unpack_as, to, from, packed_bytes);
}

void fy_portable_stream(uint8_t *to, const uint8_t *from, size_t bytes) {
  memcpy(to, from, bytes);
}

void fy_portable_fence(void) {}

const fy_kernels fy_portable_kernels = {transpose, pack, unpack, fy_portable_stream,
                                        fy_portable_fence};
