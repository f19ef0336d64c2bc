// The few operations from which the vector kernels are built, for the instruction set that the
// including file picks by defining VECTOR_BYTES. A vector is one or more 16-byte lanes, and
// shuffles work within each lane, so one algorithm serves all: AVX2 runs it on two blocks at once,
// and AVX-512 on four.
//
// Each architecture supplies these, in which a word is 16 bits:
//   load, store                        at any alignment
//   repeat_byte, repeat_word
//   multiply_words, shift_words_right
//   zip                                a0 a1 a2 a3, b0 b1 b2 b3 become a0 b0 a1 b1, a2 b2 a3 b3
//   unzip                              its inverse: the even cells, then the odd ones
//   odd_bytes                          the second half of that, for one-byte cells
#ifndef FY_LAYOUT_VECTOR_H
#define FY_LAYOUT_VECTOR_H

#include "layout/kernels.h"

#define LANE_BYTES 16

#ifdef FY_HAS_NEON
#include <arm_neon.h>
typedef uint8x16_t vector;
#define VECTOR_TARGET
#elif VECTOR_BYTES == 64
#include <immintrin.h>
typedef __m512i vector;
#define VECTOR_TARGET __attribute__((target("avx512bw")))
#elif VECTOR_BYTES == 32
#include <immintrin.h>
typedef __m256i vector;
#define VECTOR_TARGET __attribute__((target("avx2")))
#else
#include <immintrin.h>
typedef __m128i vector;
#define VECTOR_TARGET
#endif

#define VECTOR_INLINE FY_SPECIALIZED VECTOR_TARGET

typedef struct vector_pair {
  vector first;
  vector second;
} vector_pair;

#ifdef FY_HAS_NEON
#include "layout/vector_neon.h"
#else
#include "layout/vector_x86.h"
#endif

// In the `_lanes` pair each lane lies `distance` bytes after the one before. The kernels for
// AVX-512 store no lanes. `deal_halves` spreads a vector's first half over the first halves of its
// lanes, and its second half over their second halves. `gather_halves` is the inverse.
#if VECTOR_BYTES == 64
VECTOR_INLINE vector load_lanes(const uint8_t *from, ptrdiff_t distance) {
  vector value = _mm512_castsi128_si512(_mm_loadu_si128((const void *)from));
  value = _mm512_inserti32x4(value, _mm_loadu_si128((const void *)(from + distance)), 1);
  value = _mm512_inserti32x4(value, _mm_loadu_si128((const void *)(from + 2 * distance)), 2);
  return _mm512_inserti32x4(value, _mm_loadu_si128((const void *)(from + 3 * distance)), 3);
}

VECTOR_INLINE vector deal_halves(vector value) {
  return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7), value);
}

VECTOR_INLINE vector gather_halves(vector value) {
  return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), value);
}
#elif VECTOR_BYTES == 32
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

#if VECTOR_BYTES < 64
VECTOR_INLINE vector gather_halves(vector value) {
  return deal_halves(value); // With at most two lanes, that is its own inverse.
}
#endif

#endif
