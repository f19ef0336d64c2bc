// A pool over a source that maps its slabs, counts its calls and refuses on request.
//
// Each call of the source takes the pool's mutex, so any test hangs if it is called under it.
#ifndef FERRY_TESTS_FAKE_SOURCE_H
#define FERRY_TESTS_FAKE_SOURCE_H

#include <stdatomic.h>

#include "base/numbers.h"
#include "pinned/pool.h"
#include "support/check.h"

#define ANY_MEANS (FY_POOL_MAY_GROW | FY_POOL_MAY_FALL_BACK)

typedef struct fake_source {
  fy_pool *pool;
  bool is_accessible; // Otherwise any access to a slab faults, as with device memory.
  ferry_code refusal; // Unless FERRY_OK, the answer to a request above `grants_up_to`.
  size_t grants_up_to;
  void (*on_call)(void *context);
  void *on_call_context;
  atomic_size_t requests;
  atomic_size_t frees;
  atomic_size_t bad_frees;
  atomic_size_t live_bytes;
  atomic_size_t peak_bytes;
} fake_source;

// Fills in the name, the source and, where it is zero, the alignment.
fy_pool *open_pool(fake_source *source, fy_pool_options options);

// Checks that every block and slab came back, and that the source never held more than the limit.
void close_pool(fake_source *source);

// By any means that the pool allows.
ferry_block *acquire(fy_pool *pool, size_t bytes);

// Acquires a block, releases it, and returns whether it was pinned.
bool is_served_pinned(fy_pool *pool, size_t bytes);

ferry_pinned_stats stats_of(fy_pool *pool);

static inline size_t random_below(uint64_t *seed, size_t bound) {
  *seed = *seed * UINT64_C(6364136223846793005) + 1;
  return (size_t)(*seed >> 24) % bound;
}

// Below 2^bits, with every magnitude as likely as another.
static inline size_t random_size(uint64_t *seed, size_t bits) {
  return random_below(seed, (size_t)2 << random_below(seed, bits));
}

#endif
