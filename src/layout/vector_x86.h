// The operations of vector.h in SSE2, AVX2 or AVX-512. Only that file includes this one.
#ifndef FY_LAYOUT_VECTOR_X86_H
#define FY_LAYOUT_VECTOR_X86_H

#if VECTOR_BYTES == 64
#define OP(name) _mm512_##name
#define WHOLE_OP(name) _mm512_##name##_si512
#elif VECTOR_BYTES == 32
#define OP(name) _mm256_##name
#define WHOLE_OP(name) _mm256_##name##_si256
#else
#define OP(name) _mm_##name
#define WHOLE_OP(name) _mm_##name##_si128
#endif

VECTOR_INLINE vector load(const uint8_t *from) {
  return WHOLE_OP(loadu)((const void *)from);
}

VECTOR_INLINE void store(uint8_t *to, vector value) {
  WHOLE_OP(storeu)((void *)to, value);
}

VECTOR_INLINE vector repeat_byte(unsigned value) {
  return OP(set1_epi8)((char)value);
}

VECTOR_INLINE vector repeat_word(unsigned value) {
  return OP(set1_epi16)((short)value);
}

VECTOR_INLINE vector multiply_words(vector a, vector b) {
  return OP(mullo_epi16)(a, b);
}

VECTOR_INLINE vector shift_words_right(vector value, unsigned bits) {
  return OP(srli_epi16)(value, (uint8_t)bits); // Compilers differ on the type that it takes.
}

VECTOR_INLINE vector_pair zip(vector a, vector b, size_t cell_bytes) {
  switch (cell_bytes) {
  case 1:
    return (vector_pair){OP(unpacklo_epi8)(a, b), OP(unpackhi_epi8)(a, b)};
  case 2:
    return (vector_pair){OP(unpacklo_epi16)(a, b), OP(unpackhi_epi16)(a, b)};
  case 4:
    return (vector_pair){OP(unpacklo_epi32)(a, b), OP(unpackhi_epi32)(a, b)};
  default:
    return (vector_pair){OP(unpacklo_epi64)(a, b), OP(unpackhi_epi64)(a, b)};
  }
}

VECTOR_INLINE vector odd_bytes(vector a, vector b) {
  return OP(packus_epi16)(OP(srli_epi16)(a, 8), OP(srli_epi16)(b, 8));
}

// SSE2 narrows 32 bits only with signed saturation, which leaves a sign-extended value as it is.
VECTOR_INLINE vector odd_words(vector a, vector b) {
  return OP(packs_epi32)(OP(srai_epi32)(a, 16), OP(srai_epi32)(b, 16));
}

VECTOR_INLINE vector_pair unzip(vector a, vector b, size_t cell_bytes) {
  vector low_bytes = repeat_word(0xff);
  switch (cell_bytes) {
  case 1:
    return (vector_pair){OP(packus_epi16)(a & low_bytes, b & low_bytes), odd_bytes(a, b)};
  case 2:
    return (vector_pair){odd_words(OP(slli_epi32)(a, 16), OP(slli_epi32)(b, 16)), odd_words(a, b)};
  case 4:
    return zip(OP(shuffle_epi32)(a, _MM_SHUFFLE(3, 1, 2, 0)),
               OP(shuffle_epi32)(b, _MM_SHUFFLE(3, 1, 2, 0)), 8);
  default:
    return zip(a, b, 8);
  }
}

#endif
