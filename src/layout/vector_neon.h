// The operations of vector.h in NEON. Only that file includes this one.
#ifndef FY_LAYOUT_VECTOR_NEON_H
#define FY_LAYOUT_VECTOR_NEON_H

VECTOR_INLINE vector load(const uint8_t *from) {
  return vld1q_u8(from);
}

VECTOR_INLINE void store(uint8_t *to, vector value) {
  vst1q_u8(to, value);
}

VECTOR_INLINE vector repeat_byte(unsigned value) {
  return vdupq_n_u8((uint8_t)value);
}

VECTOR_INLINE vector repeat_word(unsigned value) {
  return (vector)vdupq_n_u16((uint16_t)value);
}

VECTOR_INLINE vector multiply_words(vector a, vector b) {
  return (vector)vmulq_u16((uint16x8_t)a, (uint16x8_t)b);
}

// The intrinsic wants a count that is a constant even before inlining.
VECTOR_INLINE vector shift_words_right(vector value, unsigned bits) {
  return (vector)((uint16x8_t)value >> (uint16_t)bits);
}

// Both halves of a shuffle, `vzip` or `vuzp`, with the vectors seen as `type`.
#define SHUFFLE(name, suffix, type, a, b)                                                          \
  ((vector_pair){(vector)name##1q_##suffix((type)(a), (type)(b)),                                  \
                 (vector)name##2q_##suffix((type)(a), (type)(b))})

#define SHUFFLE_CELLS(name, a, b, cell_bytes)                                                      \
  ((cell_bytes) == 1   ? SHUFFLE(name, u8, uint8x16_t, a, b)                                       \
   : (cell_bytes) == 2 ? SHUFFLE(name, u16, uint16x8_t, a, b)                                      \
   : (cell_bytes) == 4 ? SHUFFLE(name, u32, uint32x4_t, a, b)                                      \
                       : SHUFFLE(name, u64, uint64x2_t, a, b))

VECTOR_INLINE vector_pair zip(vector a, vector b, size_t cell_bytes) {
  return SHUFFLE_CELLS(vzip, a, b, cell_bytes);
}

VECTOR_INLINE vector_pair unzip(vector a, vector b, size_t cell_bytes) {
  return SHUFFLE_CELLS(vuzp, a, b, cell_bytes);
}

VECTOR_INLINE vector odd_bytes(vector a, vector b) {
  return vuzp2q_u8(a, b);
}

#endif
