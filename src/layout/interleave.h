// Streams many short copies at once. The kernel reads a long copy in several strands, but a short
// one ends before its strands are up to speed. Here each strand is a copy of its own.
#ifndef FY_LAYOUT_INTERLEAVE_H
#define FY_LAYOUT_INTERLEAVE_H

#include "layout/kernels.h"

// A shorter copy is slower this way, and a longer one is as quick alone.
#define FY_MIN_INTERLEAVED_BYTES (16 * FY_KIB)
#define FY_MAX_INTERLEAVED_BYTES (256 * FY_KIB)

typedef struct fy_plain_copy {
  uint8_t *to;
  const uint8_t *from;
  size_t bytes;
} fy_plain_copy;

// Call the kernels' `fence` afterwards.
void fy_stream_interleaved(const fy_plain_copy *copies, size_t count);

#endif
