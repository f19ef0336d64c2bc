// Copying with x86's non-temporal stores, compiled once for each of its instruction sets.
#ifndef FY_LAYOUT_VECTOR_STREAM_H
#define FY_LAYOUT_VECTOR_STREAM_H

#include <string.h>

#include "base/numbers.h"
#include "layout/vector.h"

enum {
  STRAND_TURN_BYTES = 256, // Zen 3 streams at half the speed if each line is in another page.
};

VECTOR_INLINE void stream_line(uint8_t *to, const uint8_t *from) {
  FY_UNROLL
  for (size_t i = 0; i < FY_CACHE_LINE; i += VECTOR_BYTES) {
    WHOLE_OP(stream)((void *)(to + i), load(from + i));
  }
}

// Returns how many bytes it copied, which is nearly all.
VECTOR_INLINE size_t stream_in_strands(uint8_t *to, const uint8_t *from, size_t bytes) {
  size_t strand_bytes = fy_strand_bytes(bytes, STRAND_TURN_BYTES);
  for (size_t done = 0; done < strand_bytes; done += STRAND_TURN_BYTES) {
    for (size_t strand = 0; strand < FY_STRANDS; strand++) {
      FY_UNROLL
      for (size_t line = 0; line < STRAND_TURN_BYTES; line += FY_CACHE_LINE) {
        size_t at = strand * strand_bytes + done + line;
        fy_prefetch(from + at, FY_STREAM_PREFETCH_BYTES, FY_CACHE_LINE);
        stream_line(to + at, from + at);
      }
    }
  }
  return FY_STRANDS * strand_bytes;
}

// Only whole lines bypass the cache, because memory has to read a line to change part of it.
__attribute__((noinline)) static VECTOR_TARGET void stream_any(uint8_t *to, const uint8_t *from,
                                                               size_t bytes) {
  size_t done = fy_min(fy_bytes_to_line(to), bytes);
  if (done > 0) {
    memcpy(to, from, done);
  }
  if (bytes >= FY_MIN_STRANDED_BYTES) {
    done += stream_in_strands(to + done, from + done, bytes - done);
  }
  for (; bytes - done >= FY_CACHE_LINE; done += FY_CACHE_LINE) {
    stream_line(to + done, from + done);
  }
  if (done < bytes) {
    memcpy(to + done, from + done, bytes - done);
  }
}

// Most calls are for a few whole lines of a transposition, and should not pay for the general case.
static VECTOR_TARGET void stream(uint8_t *to, const uint8_t *from, size_t bytes) {
  if (((uintptr_t)to | bytes) % FY_CACHE_LINE != 0 || bytes >= FY_MIN_STRANDED_BYTES) {
    stream_any(to, from, bytes);
    return;
  }
  for (size_t done = 0; done < bytes; done += FY_CACHE_LINE) {
    stream_line(to + done, from + done);
  }
}

static void fence(void) {
  _mm_sfence();
}

#endif
