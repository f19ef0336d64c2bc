#include "layout/interleave.h"

enum {
  TURN_BYTES = 256,
};

// Streams about `bytes` from the front of a strand, ending where a line of the destination does.
static inline void take_turn(const fy_kernels *kernels, fy_plain_copy *strand, size_t bytes) {
  bytes = fy_min(bytes + fy_bytes_to_line(strand->to), strand->bytes);
  fy_prefetch(strand->from, FY_STREAM_PREFETCH_BYTES, TURN_BYTES);
  kernels->stream(strand->to, strand->from, bytes);
  *strand = (fy_plain_copy){strand->to + bytes, strand->from + bytes, strand->bytes - bytes};
}

// Also prefetches the start of the copy that is likely to follow in the same strand.
static fy_plain_copy begin_copy(const fy_plain_copy *copies, size_t count, size_t index) {
  if (index + FY_STRANDS < count) {
    fy_prefetch(copies[index + FY_STRANDS].from, 0, FY_STREAM_PREFETCH_BYTES);
  }
  return copies[index];
}

void fy_stream_interleaved(const fy_plain_copy *copies, size_t count) {
  const fy_kernels *kernels = fy_best_kernels();
  fy_plain_copy strands[FY_STRANDS];
  size_t strand_count = fy_min(count, FY_STRANDS);
  for (size_t i = 0; i < strand_count; i++) {
    strands[i] = begin_copy(copies, count, i);
    // Equal copies would otherwise keep to the same sets of the cache.
    take_turn(kernels, &strands[i], i * TURN_BYTES);
  }
  size_t next = strand_count;
  for (bool is_full = count >= FY_STRANDS; is_full;) {
    for (size_t i = 0; i < FY_STRANDS; i++) {
      take_turn(kernels, &strands[i], TURN_BYTES);
      if (strands[i].bytes == 0 && next < count) {
        strands[i] = begin_copy(copies, count, next++);
      }
      is_full = is_full && strands[i].bytes > 0;
    }
  }
  for (size_t i = 0; i < strand_count; i++) {
    kernels->stream(strands[i].to, strands[i].from, strands[i].bytes);
  }
}
