// The kernels that read and write sequentially, compiled once for each instruction set.
//
// Packing goes in rounds that each join neighbouring fields into one of twice the width, until the
// fields are bytes. Unpacking splits them likewise.
#ifndef FY_LAYOUT_VECTOR_LINEAR_H
#define FY_LAYOUT_VECTOR_LINEAR_H

#include <string.h>

#include "base/numbers.h"
#include "layout/vector.h"

enum {
  MIN_STRANDED_BYTES = 32 * 1024,
  STRAND_TURN_BYTES = 256, // Zen 3 streams at half the speed if each line is in another page.
  STRAND_PREFETCH_BYTES = 512,
};

VECTOR_INLINE vector field_mask(unsigned bits) {
  return OP(set1_epi8)((char)((1 << bits) - 1));
}

// One multiplication shifts both fields of a 16-bit word into its high byte.
VECTOR_INLINE vector join_fields(vector a, vector b, unsigned bits, bool msb_first) {
  vector shifts = OP(set1_epi16)((short)(msb_first ? (256 << bits) + 1 : 256 + (1 << bits)));
  return deal_halves(odd_bytes(OP(mullo_epi16)(a, shifts), OP(mullo_epi16)(b, shifts)));
}

VECTOR_INLINE vector_pair split_fields(vector joined, unsigned bits, bool msb_first) {
  vector dealt = deal_halves(joined);
  vector low = dealt & field_mask(bits);
  vector high = OP(srli_epi16)(dealt, (int)bits) & field_mask(bits);
  return msb_first ? zip(high, low, 1) : zip(low, high, 1);
}

VECTOR_INLINE void pack_vector(uint8_t *to, const uint8_t *from, fy_packing packing) {
  vector fields[8];
  FY_UNROLL
  for (size_t i = 0; i < fy_per_byte(packing); i++) {
    fields[i] = load(from + i * VECTOR_BYTES) & field_mask(packing.bits);
  }
  FY_UNROLL
  for (int round = __builtin_ctz(packing.bits); round < 3; round++) {
    int pairs = 4 >> round;
    FY_UNROLL
    for (int i = 0; i < pairs; i++) {
      fields[i] = join_fields(fields[2 * i], fields[2 * i + 1], 1U << round, packing.msb_first);
    }
  }
  store(to, fields[0]);
}

VECTOR_INLINE void unpack_vector(uint8_t *to, const uint8_t *from, fy_packing packing) {
  vector fields[8];
  int last_round = __builtin_ctz(packing.bits);
  fields[0] = load(from);
  FY_UNROLL
  for (int round = 2; round >= last_round; round--) {
    FY_UNROLL
    for (int i = (4 >> round) - 1; i >= 0; i--) {
      vector_pair pair = split_fields(fields[i], 1U << round, packing.msb_first);
      fields[2 * i] = pair.first;
      fields[2 * i + 1] = pair.second;
    }
  }
  FY_UNROLL
  for (size_t i = 0; i < fy_per_byte(packing); i++) {
    store(to + i * VECTOR_BYTES, fields[i]);
  }
}

VECTOR_INLINE void pack_as(uint8_t *to, const uint8_t *from, size_t packed_bytes,
                           fy_packing packing) {
  for (; packed_bytes >= VECTOR_BYTES; packed_bytes -= VECTOR_BYTES) {
    pack_vector(to, from, packing);
    to += VECTOR_BYTES;
    from += VECTOR_BYTES * fy_per_byte(packing);
  }
  if (packed_bytes > 0) {
    NARROWER_KERNELS.pack(to, from, packed_bytes, packing);
  }
}

VECTOR_INLINE void unpack_as(uint8_t *to, const uint8_t *from, size_t packed_bytes,
                             fy_packing packing) {
  for (; packed_bytes >= VECTOR_BYTES; packed_bytes -= VECTOR_BYTES) {
    unpack_vector(to, from, packing);
    to += VECTOR_BYTES * fy_per_byte(packing);
    from += VECTOR_BYTES;
  }
  if (packed_bytes > 0) {
    NARROWER_KERNELS.unpack(to, from, packed_bytes, packing);
  }
}

static VECTOR_TARGET void pack(uint8_t *to, const uint8_t *from, size_t packed_bytes,
                               fy_packing packing) {
  FY_FOR_PACKING(packing, pack_as, to, from, packed_bytes);
}

static VECTOR_TARGET void unpack(uint8_t *to, const uint8_t *from, size_t packed_bytes,
                                 fy_packing packing) {
  FY_FOR_PACKING(packing, unpack_as, to, from, packed_bytes);
}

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
        fy_prefetch(from + at, STRAND_PREFETCH_BYTES, FY_CACHE_LINE);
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
  if (bytes >= MIN_STRANDED_BYTES) {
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
  if (((uintptr_t)to | bytes) % FY_CACHE_LINE != 0 || bytes >= MIN_STRANDED_BYTES) {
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
