// Packing and unpacking, compiled once for each instruction set.
//
// Packing goes in rounds that each join neighbouring fields into one of twice the width, until the
// fields are bytes. Unpacking splits them likewise.
#ifndef FY_LAYOUT_VECTOR_PACKING_H
#define FY_LAYOUT_VECTOR_PACKING_H

#include "layout/vector.h"

VECTOR_INLINE vector field_mask(unsigned bits) {
  return repeat_byte((1U << bits) - 1);
}

// One multiplication shifts both fields of a 16-bit word into its high byte.
VECTOR_INLINE vector join_fields(vector a, vector b, unsigned bits, bool msb_first) {
  vector shifts = repeat_word(msb_first ? (256U << bits) + 1 : 256 + (1U << bits));
  return gather_halves(odd_bytes(multiply_words(a, shifts), multiply_words(b, shifts)));
}

VECTOR_INLINE vector_pair split_fields(vector joined, unsigned bits, bool msb_first) {
  vector dealt = deal_halves(joined);
  vector low = dealt & field_mask(bits);
  vector high = shift_words_right(dealt, bits) & field_mask(bits);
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

#endif
