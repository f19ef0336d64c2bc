// Streams many short copies at once. The kernel reads a long copy in several strands, but a short
// one ends before its strands are up to speed. Here each strand is a copy of its own.
#ifndef FY_LAYOUT_INTERLEAVE_H
#define FY_LAYOUT_INTERLEAVE_H

#include "layout/kernels.h"

// A shorter copy is slower this way, and a longer one is as quick alone.
static inline bool fy_gains_from_interleaving(size_t bytes) {
  return bytes >= 16 * FY_KIB &&
         (fy_cpu_is_intel() ? bytes < FY_MIN_STRANDED_BYTES : bytes <= 256 * FY_KIB);
}

typedef struct fy_plain_copy {
  uint8_t *to;
  const uint8_t *from;
  size_t bytes;
} fy_plain_copy;

// Call the kernels' `fence` afterwards.
void fy_stream_interleaved(const fy_plain_copy *copies, size_t count);

#endif
