// The fields of a pool, which blocks.c and growth.c share.
#ifndef FY_PINNED_FAMILY_H
#define FY_PINNED_FAMILY_H

#include "pinned/held.h"
#include "pinned/poison.h"
#include "pinned/pool.h"
#include "pinned/supply.h"

// What a pool has in common with its siblings.
typedef struct fy_pool_family {
  // Guards what follows, every member's heap and `reserved_bytes`, and every block's references.
  fy_mutex mutex;
  size_t blocks_in_use;
  ferry_pinned_stats stats;
  fy_ranges fallback_ranges;
  fy_held held;
  size_t members;
  fy_pool *first; // Never changes.

  // Guards the members' supplies, and is taken before the mutex. It is held across calls to a
  // source, so that threads that miss together share one new slab, and none is refused for space
  // that another is about to fill or free.
  fy_blocking_lock growth;
} fy_pool_family;

struct fy_pool {
  fy_pool_family *family;
  fy_pool_family own_family; // Only the first member's is used.
  _Atomic(fy_pool *) next_sibling;
  size_t reserved_bytes;
  fy_heap heap;
  fy_pool_options options;
  fy_supply supply;
};

// Call it with the mutex held.
static inline void fy_block_make_idle(ferry_block *block) {
  block->is_exported = false;
  fy_poison(&block->pool->options, block->data, block->bytes);
  fy_heap_put(&block->pool->heap, block);
}

// Call it with the mutex held.
static inline ferry_block *fy_block_hand_out(fy_pool *pool, ferry_block *block) {
  ferry_pinned_stats *stats = &pool->family->stats;
  block->pool = pool;
  block->references = 1;
  pool->family->blocks_in_use++;
  stats->acquisitions++;
  stats->in_use_bytes += block->bytes;
  stats->peak_in_use_bytes = fy_max(stats->peak_in_use_bytes, stats->in_use_bytes);
  fy_unpoison(&pool->options, block->data, block->bytes);
  return block;
}

#endif
