// A seeded sequence that is the same on every machine.
#ifndef FERRY_TESTS_RANDOM_H
#define FERRY_TESTS_RANDOM_H

#include <stddef.h>
#include <stdint.h>

typedef struct random_source {
  uint64_t state;
} random_source;

// The high half of a linear congruential generator, whose low bits are poor.
static inline uint32_t random_next(random_source *source) {
  source->state = source->state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (uint32_t)(source->state >> 32);
}

static inline size_t random_below(random_source *source, size_t limit) {
  return (size_t)((random_next(source) * (uint64_t)limit) >> 32);
}

#endif
