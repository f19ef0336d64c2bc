// Seeded random numbers, and buffers that show a write outside them.
#ifndef FERRY_TESTS_LAYOUT_GUARDED_H
#define FERRY_TESTS_LAYOUT_GUARDED_H

#include <stdlib.h>

#include "support/check.h"

// For the tests' own single-threaded loops, which would otherwise take most of the time.
#define UNWATCHED_BY_TSAN __attribute__((no_sanitize("thread")))

enum {
  GUARD_BYTES = 64
};

UNWATCHED_BY_TSAN static inline uint64_t random_next(uint64_t *seed) {
  *seed = *seed * UINT64_C(6364136223846793005) + 1;
  return *seed ^ (*seed >> 29);
}

static inline size_t random_below(uint64_t *seed, size_t limit) {
  return (random_next(seed) >> 16) % limit;
}

// Random bytes at a random alignment, between guards, and a twin for what they should become.
typedef struct guarded {
  uint8_t *actual;
  uint8_t *expected;
  size_t lead_bytes;
  size_t total_bytes;
} guarded;

UNWATCHED_BY_TSAN static inline guarded guarded_create(uint64_t *seed, size_t bytes) {
  size_t lead = GUARD_BYTES + (random_below(seed, 2) ? random_below(seed, GUARD_BYTES) : 0);
  size_t total = (lead + bytes + 2 * GUARD_BYTES - 1) / GUARD_BYTES * GUARD_BYTES;
  uint64_t *words = aligned_alloc(GUARD_BYTES, 2 * total);
  if (words == NULL) {
    abort();
  }
  for (size_t i = 0; i < total / sizeof *words; i++) {
    words[i] = random_next(seed);
  }
  uint8_t *memory = (uint8_t *)words;
  memcpy(memory + total, memory, total);
  return (guarded){memory + lead, memory + total + lead, lead, total};
}

// Frees the buffer, and tells whether it and its guards were as expected.
static inline int guarded_finish(guarded buffer) {
  uint8_t *memory = buffer.actual - buffer.lead_bytes;
  int matches = memcmp(memory, memory + buffer.total_bytes, buffer.total_bytes) == 0;
  free(memory);
  return matches;
}

#endif
