// The few operations from which the vector kernels are built, for the instruction set that the
// including file picks by defining VECTOR_BYTES. A vector is one or two 16-byte lanes, and shuffles
// work within each lane, so one algorithm serves both: AVX2 runs it on two blocks at once.
#ifndef FY_LAYOUT_VECTOR_H
#define FY_LAYOUT_VECTOR_H

#include <immintrin.h>

#include "layout/kernels.h"

#define LANE_BYTES 16

#if VECTOR_BYTES == 32
typedef __m256i vector;
#define VECTOR_TARGET __attribute__((target("avx2")))
#define OP(name) _mm256_##name
#define WHOLE_OP(name) _mm256_##name##_si256
#else
typedef __m128i vector;
#define VECTOR_TARGET
#define OP(name) _mm_##name
#define WHOLE_OP(name) _mm_##name##_si128
#endif

#define VECTOR_INLINE FY_SPECIALIZED VECTOR_TARGET

VECTOR_INLINE vector load(const uint8_t *from) {
  return WHOLE_OP(loadu)((const void *)from);
}

VECTOR_INLINE void store(uint8_t *to, vector value) {
  WHOLE_OP(storeu)((void *)to, value);
}

// In the `_lanes` pair a second lane lies `distance` bytes after the first. `deal_halves` swaps the
// two middle 8-byte quarters of a two-lane vector, and so is its own inverse.
#if VECTOR_BYTES == 32
VECTOR_INLINE vector load_lanes(const uint8_t *from, ptrdiff_t distance) {
  return _mm256_loadu2_m128i((const void *)(from + distance), (const void *)from);
}

VECTOR_INLINE void store_lanes(uint8_t *to, ptrdiff_t distance, vector value) {
  _mm256_storeu2_m128i((void *)(to + distance), (void *)to, value);
}

VECTOR_INLINE vector deal_halves(vector value) {
  return _mm256_permute4x64_epi64(value, _MM_SHUFFLE(3, 1, 2, 0));
}
#else
VECTOR_INLINE vector load_lanes(const uint8_t *from, ptrdiff_t distance) {
  (void)distance;
  return load(from);
}

VECTOR_INLINE void store_lanes(uint8_t *to, ptrdiff_t distance, vector value) {
  (void)distance;
  store(to, value);
}

VECTOR_INLINE vector deal_halves(vector value) {
  return value;
}
#endif

typedef struct vector_pair {
  vector first;
  vector second;
} vector_pair;

// a0 a1 a2 a3, b0 b1 b2 b3 become a0 b0 a1 b1, a2 b2 a3 b3.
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

// The inverse of zip: the even cells, then the odd ones.
VECTOR_INLINE vector_pair unzip(vector a, vector b, size_t cell_bytes) {
  vector low_bytes = OP(set1_epi16)(0xff);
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
