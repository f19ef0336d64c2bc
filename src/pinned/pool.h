// A pool carves blocks from slabs, coalesces them when they return, and keeps the slabs until it is
// trimmed. It never touches the memory, so it serves pinned memory, device memory, and a
// reservation of either. One mutex guards it, and its source is never called under that mutex.
#ifndef FY_PINNED_POOL_H
#define FY_PINNED_POOL_H

#include "ferry/pinned.h"
#include "pinned/options.h"

typedef struct fy_pool fy_pool;

FERRY_CHECKED ferry_error *fy_pool_create(const fy_pool_options *options, fy_pool **out_pool);

// A pool with slabs of its own, from the same source with another context, such as another NUMA
// node. Siblings share one mutex and one limit, and free or borrow each other's idle memory at the
// limit. Counts, trimming and fy_pool_retain_at cover them all, whichever is named.
FERRY_CHECKED ferry_error *fy_pool_create_sibling(fy_pool *first, void *source_context,
                                                  fy_pool **out_pool);

// Takes the first pool, and destroys its siblings too. Every block must have returned. Accepts
// null.
void fy_pool_destroy(fy_pool *pool);

// How far an acquisition may go when no idle block fits. The two flags combine.
enum {
  // Ask the source. At the limit, first give back idle slabs that are too small. Only one thread
  // calls the source at a time, so the source must not grow or trim the pool that called it.
  FY_POOL_MAY_GROW = 1,
  FY_POOL_MAY_FALL_BACK = 2,
};

// Release the block with ferry_block_release, which never calls the source.
FERRY_CHECKED ferry_error *fy_pool_acquire(fy_pool *pool, size_t bytes, unsigned flags,
                                           ferry_block **out_block);

// An idle block, or null: no growth, no fallback, no error to build.
ferry_block *fy_pool_try_acquire(fy_pool *pool, size_t bytes);

// As fy_pool_acquire, but any failure gives null.
ferry_block *fy_pool_acquire_or_null(fy_pool *pool, size_t bytes, unsigned flags);

// Says that ferry itself holds the block, so that fy_pool_blocks_in_use leaves it out.
void fy_block_set_internal(ferry_block *block);

fy_pool *fy_block_pool(const ferry_block *block);
const fy_pool_options *fy_pool_get_options(const fy_pool *pool);

// What a request of `bytes` really takes from a slab, or SIZE_MAX if nothing could hold it.
size_t fy_pool_block_bytes(const fy_pool *pool, size_t bytes);

// Grows until one block of `bytes` would need no growth.
FERRY_CHECKED ferry_error *fy_pool_reserve(fy_pool *pool, size_t bytes);

// Grows until the slabs, when idle, could hold `count` blocks of `bytes`, or as many as the limit
// allows.
FERRY_CHECKED ferry_error *fy_pool_reserve_blocks(fy_pool *pool, size_t bytes, size_t count);

// Gets a slab of exactly `bytes`, whatever the limit, and in the same step gives up every idle
// slab.
FERRY_CHECKED ferry_error *fy_pool_replace_idle_slabs(fy_pool *pool, size_t bytes);

// Makes the exported blocks that have been released idle, after a wait for the whole device if
// there are any. Growth does this by itself when it is worth it.
FERRY_CHECKED ferry_error *fy_pool_reclaim(fy_pool *pool);

// Gives wholly idle slabs back to the source.
void fy_pool_trim(fy_pool *pool);

// A new reference to the block in use that holds `address`, fallback blocks included, or null. This
// is how a copy in flight keeps a block that its owner has released.
ferry_block *fy_pool_retain_at(fy_pool *pool, const void *address);

// Fills the whole struct. Its byte counts leave out fallback blocks.
void fy_pool_get_stats(fy_pool *pool, ferry_pinned_stats *out_stats);

// Blocks that have not returned, fallback blocks included and internal ones left out.
size_t fy_pool_blocks_in_use(fy_pool *pool);

#endif
