// The innermost loops, once in portable C and once for each vector instruction set. Every kernel
// takes any size and alignment, and touches no byte outside its operands.
#ifndef FY_LAYOUT_KERNELS_H
#define FY_LAYOUT_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/numbers.h"

// For a body that is compiled once for each constant that it is called with.
#define FY_SPECIALIZED static inline __attribute__((always_inline))

// The widest vector that any set of kernels uses for cells of every size.
#define FY_COMMON_VECTOR_BYTES 32

// A transposition with at most this many rows or columns is treated as pixels and their channels.
#define FY_MAX_CHANNELS 8

// One core gets more bandwidth by reading this many parts of a range (strands) at once than one.
#define FY_STRANDS 4
#define FY_MIN_STRANDED_BYTES (32 * FY_KIB)

// How far a streaming copy reads ahead, be that within itself or into the start of the next.
#define FY_STREAM_PREFETCH_BYTES 512

// Row r, column c of `from` becomes row c, column r of `to`. Cells within a row are adjacent.
typedef struct fy_transposition {
  uint8_t *to;
  const uint8_t *from;
  ptrdiff_t to_pitch;
  ptrdiff_t from_pitch;
  size_t rows; // Of `from`, as are the columns.
  size_t columns;
  size_t cell_bytes; // 1, 2, 4, 8 or 16.
} fy_transposition;

typedef struct fy_packing {
  unsigned bits; // 1, 2 or 4.
  bool msb_first;
} fy_packing;

typedef struct fy_kernels {
  void (*transpose)(const fy_transposition *job);
  void (*pack)(uint8_t *to, const uint8_t *from, size_t packed_bytes, fy_packing packing);
  void (*unpack)(uint8_t *to, const uint8_t *from, size_t packed_bytes, fy_packing packing);
  // Copies with non-temporal stores, which avoid reading the lines that are about to be
  // overwritten. Other threads may not see the bytes until this one has called `fence`.
  void (*stream)(uint8_t *to, const uint8_t *from, size_t bytes);
  void (*fence)(void);
} fy_kernels;

// Ordinary stores, which need no fence.
void fy_portable_stream(uint8_t *to, const uint8_t *from, size_t bytes);
void fy_portable_fence(void);

extern const fy_kernels fy_portable_kernels;
#ifdef __x86_64__
extern const fy_kernels fy_sse2_kernels;
extern const fy_kernels fy_avx2_kernels;
extern const fy_kernels fy_avx512_kernels;
#elif defined(__AARCH64EL__) // The vector kernels take a word's first byte for its low one.
#define FY_HAS_NEON
extern const fy_kernels fy_neon_kernels;
#endif

static inline const fy_kernels *fy_best_kernels(void) {
#ifdef __x86_64__
  // The processors before VBMI2 lower their clock for AVX-512, which slows the caller's work too.
  if (__builtin_cpu_supports("avx512vbmi2")) {
    return &fy_avx512_kernels;
  }
  return __builtin_cpu_supports("avx2") ? &fy_avx2_kernels : &fy_sse2_kernels;
#elif defined(FY_HAS_NEON)
  return &fy_neon_kernels;
#else
  return &fy_portable_kernels;
#endif
}

// For the few choices on which the makers' processors disagree. They were measured on Emerald
// Rapids and on Zen 3, and a processor that is not Intel's gets Zen's.
static inline bool fy_cpu_is_intel(void) {
#ifdef __x86_64__
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

// How far it is to the start of a cache line.
static inline size_t fy_bytes_to_line(const uint8_t *address) {
  return -(uintptr_t)address % FY_CACHE_LINE;
}

// The length of each strand when `bytes` are read in steps of `step`; some bytes are left over. It
// is an odd number of steps, so that the strands fall into different sets of the cache.
static inline size_t fy_strand_bytes(size_t bytes, size_t step) {
  size_t steps = bytes / FY_STRANDS / step;
  return steps > 0 ? ((steps - 1) | 1) * step : 0;
}

// Prefetches bytes for reading. They may lie past the end of the array, as a prefetch cannot fault.
static inline void fy_prefetch(const uint8_t *from, size_t distance, size_t bytes) {
  for (size_t done = 0; done < bytes; done += FY_CACHE_LINE) {
    __builtin_prefetch((const void *)((uintptr_t)from + distance + done), 0, 2);
  }
}

// The bit position, within its byte, of the element with this index.
static inline unsigned fy_packed_shift(fy_packing packing, size_t index) {
  unsigned low = (unsigned)(index * packing.bits % 8);
  return packing.msb_first ? 8 - packing.bits - low : low;
}

static inline size_t fy_per_byte(fy_packing packing) {
  return (size_t)8 >> __builtin_ctz(packing.bits);
}

static inline unsigned fy_packed_mask(fy_packing packing) {
  return (1U << packing.bits) - 1;
}

// Calls `body(arguments..., packing)` with the width of the elements as a constant.
#define FY_FOR_PACKING(packing, body, ...)                                                         \
  ((packing).bits == 4   ? body(__VA_ARGS__, (fy_packing){4, (packing).msb_first})                 \
   : (packing).bits == 2 ? body(__VA_ARGS__, (fy_packing){2, (packing).msb_first})                 \
                         : body(__VA_ARGS__, (fy_packing){1, (packing).msb_first}))

// Unrolls the next loop in full, so that arrays indexed by its counter can live in registers.
#define FY_UNROLL _Pragma("GCC unroll 16")

#endif
