#include "pinned/growth.h"

#include <inttypes.h>

#include "base/clock.h"
#include "pinned/family.h"

// Waits for the users of the blocks that are held now, and makes those blocks idle. If the wait
// fails they stay held, unless the pool `is_ending`. Needs the lock for growth, or the last user.
static ferry_error *reclaim_held(fy_pool *pool, bool is_ending) {
  fy_pool_family *family = pool->family;
  fy_lock(&family->mutex);
  fy_held held = family->held;
  family->held = (fy_held){0};
  fy_unlock(&family->mutex);
  if (held.first == NULL) {
    return NULL;
  }
  ferry_error *error = pool->options.source.await_users(pool->options.source.context);
  fy_lock(&family->mutex);
  while (held.first != NULL) {
    ferry_block *block = held.first;
    held.first = block->next;
    if (error == NULL || is_ending) {
      fy_block_make_idle(block);
    } else {
      fy_held_add(&family->held, block);
    }
  }
  fy_unlock(&family->mutex);
  return error;
}

// Returns whether the request has been met or has failed. Call it with the mutex held.
static bool serve_from_idle(fy_pool *pool, fy_pool_request *wanted) {
  ferry_block *fit = fy_heap_find(&pool->heap, wanted->bytes);
  if (fit == NULL) {
    return false;
  }
  if (!wanted->only_reserves) {
    ferry_block *block = fy_heap_carve(&pool->heap, fit, wanted->bytes);
    if (block == NULL) {
      wanted->cause = fy_out_of_memory();
      return true;
    }
    wanted->block = fy_block_hand_out(pool, block);
  }
  wanted->is_met = true;
  return true;
}

// The same, from any member of the family. A sibling's memory is second best, but it is far better
// than unpinned memory or a failure.
static bool serve_from_family(fy_pool *pool, fy_pool_request *wanted) {
  for (fy_pool *member = pool->family->first; member != NULL; member = member->next_sibling) {
    if (serve_from_idle(member, wanted)) {
      return true;
    }
  }
  return false;
}

void fy_pool_borrow(fy_pool *pool, fy_pool_request *wanted) {
  if (wanted->is_met || pool->family->first->next_sibling == NULL) {
    return;
  }
  fy_pool_request again = {.bytes = wanted->bytes, .only_reserves = wanted->only_reserves};
  fy_lock(&pool->family->mutex);
  serve_from_family(pool, &again);
  fy_unlock(&pool->family->mutex);
  ferry_error_destroy(again.is_met ? wanted->cause : again.cause);
  if (again.is_met) {
    *wanted = again;
  }
}

// Needs the mutex and the lock for growth. Give the slabs back before releasing the latter.
static fy_slab *remove_idle_slabs(fy_pool *pool, size_t bytes) {
  fy_slab *slabs = fy_heap_remove_idle_slabs(&pool->heap, bytes);
  for (const fy_slab *slab = slabs; slab != NULL; slab = slab->next) {
    pool->reserved_bytes -= slab->range.bytes;
    pool->family->stats.reserved_bytes -= slab->range.bytes;
  }
  return slabs;
}

// Call it with the mutex held.
static size_t bytes_under_limit(const fy_pool *pool) {
  return pool->options.limit_bytes -
         fy_min(pool->family->stats.reserved_bytes, pool->options.limit_bytes);
}

// The new slab serves the request before the mutex is dropped, so that nobody can take it first.
static void add_slab(fy_pool *pool, fy_pool_request *wanted, size_t most_bytes) {
  fy_slab *slab = NULL;
  int64_t start_ns = fy_now_ns();
  wanted->cause =
      fy_supply_get(&pool->supply, wanted->bytes, most_bytes, wanted->may_fall_back, &slab);
  if (wanted->cause != NULL) {
    return;
  }
  int64_t pinning_ns = fy_now_ns() - start_ns;

  ferry_pinned_stats *stats = &pool->family->stats;
  fy_lock(&pool->family->mutex);
  fy_slab *replaced = wanted->replaces_idle ? remove_idle_slabs(pool, SIZE_MAX) : NULL;
  stats->driver_allocations++;
  stats->pinning_ns += (uint64_t)pinning_ns;
  pool->reserved_bytes += slab->range.bytes;
  stats->reserved_bytes += slab->range.bytes;
  stats->peak_reserved_bytes = fy_max(stats->peak_reserved_bytes, stats->reserved_bytes);
  fy_heap_add_slab(&pool->heap, slab);
  serve_from_idle(pool, wanted);
  fy_unlock(&pool->family->mutex);
  fy_supply_give_back(&pool->supply, replaced);
}

// Call it with the mutex held.
static size_t shortfall_for(const fy_pool *pool, size_t bytes) {
  return bytes - fy_min(bytes, bytes_under_limit(pool));
}

// Call it with the mutex held.
static size_t family_idle_slab_bytes(fy_pool *pool) {
  size_t bytes = 0;
  for (fy_pool *member = pool->family->first; member != NULL; member = member->next_sibling) {
    fy_heap_flush_quick_lists(&member->heap);
    bytes += member->heap.idle_slab_bytes;
  }
  return bytes;
}

// Gives back the pool's idle slabs until `bytes` more would be under the limit. Needs the lock for
// growth.
static void make_way(fy_pool *pool, size_t bytes) {
  fy_lock(&pool->family->mutex);
  fy_slab *in_the_way = remove_idle_slabs(pool, shortfall_for(pool, bytes));
  fy_unlock(&pool->family->mutex);
  fy_supply_give_back(&pool->supply, in_the_way);
}

// Idle slabs are given back only when that makes the request fit, and only as many as needed. At
// the limit a pool that would pass an equal share borrows if it can, or siblings would take turns
// to free each other's slabs.
static void grow_locked(fy_pool *pool, fy_pool_request *wanted) {
  fy_pool_family *family = pool->family;
  fy_lock(&family->mutex);
  size_t shortfall = shortfall_for(pool, wanted->bytes);
  bool prefers_to_borrow = shortfall > 0 && pool->reserved_bytes + wanted->bytes >
                                                pool->options.limit_bytes / family->members;
  bool is_over = serve_from_idle(pool, wanted) ||
                 (prefers_to_borrow && serve_from_family(pool, wanted)) ||
                 shortfall > family_idle_slab_bytes(pool);
  fy_unlock(&family->mutex);
  if (is_over) {
    return;
  }
  make_way(pool, wanted->bytes);
  for (fy_pool *member = family->first; member != NULL; member = member->next_sibling) {
    make_way(member, wanted->bytes);
  }
  fy_lock(&family->mutex);
  size_t most_bytes = bytes_under_limit(pool);
  fy_unlock(&family->mutex);
  // Another thread may have taken a block from a slab that was idle.
  if (wanted->bytes <= most_bytes) {
    add_slab(pool, wanted, most_bytes);
  }
}

// Held blocks are waited for first if there are enough of them, and otherwise as a last resort.
static void reclaim_or_grow(fy_pool *pool, fy_pool_request *wanted) {
  fy_pool_family *family = pool->family;
  fy_lock(&family->mutex);
  bool has_held = family->held.blocks > 0;
  bool waits_first = fy_held_is_worth_a_wait(&family->held, pool->options.max_held_bytes) &&
                     fy_heap_find(&pool->heap, wanted->bytes) == NULL;
  fy_unlock(&family->mutex);
  if (!waits_first) {
    grow_locked(pool, wanted);
  }
  if (wanted->is_met || !has_held) {
    return;
  }
  ferry_error_destroy(wanted->cause);
  wanted->cause = reclaim_held(pool, false);
  if (wanted->cause == NULL) {
    grow_locked(pool, wanted);
  }
}

static void grow(fy_pool *pool, fy_pool_request *wanted) {
  if (wanted->bytes <= pool->options.limit_bytes) {
    fy_blocking_lock_acquire(&pool->family->growth);
    reclaim_or_grow(pool, wanted);
    fy_blocking_lock_release(&pool->family->growth);
  }
}

static void trim_and_grow(fy_pool *pool, fy_pool_request *wanted) {
  fy_pool_family *family = pool->family;
  fy_lock(&family->mutex);
  size_t unused_bytes = family->stats.reserved_bytes - family->stats.in_use_bytes;
  size_t idle_bytes = unused_bytes - family->held.bytes;
  fy_unlock(&family->mutex);
  if (idle_bytes < pool->options.max_idle_bytes) {
    grow(pool, wanted);
    if (ferry_error_code(wanted->cause) != FERRY_RESOURCE_EXHAUSTED || unused_bytes == 0) {
      return;
    }
    ferry_error_destroy(wanted->cause);
    wanted->cause = NULL;
  }
  fy_pool_trim(pool);
  grow(pool, wanted);
}

void fy_pool_grow(fy_pool *pool, fy_pool_request *wanted) {
  (pool->options.max_idle_bytes > 0 ? trim_and_grow : grow)(pool, wanted);
}

ferry_error *fy_pool_explain(fy_pool *pool, const char *verb, size_t bytes, bool could_grow,
                             ferry_error *cause) {
  ferry_pinned_stats stats;
  fy_pool_get_stats(pool, &stats);
  if (cause == NULL) {
    bool is_at_limit = could_grow || bytes > stats.limit_bytes;
    cause = fy_error(FERRY_RESOURCE_EXHAUSTED, "%s",
                     is_at_limit ? "that would pass the limit"
                                 : "no idle block is large enough and the pool may not grow here");
  }
  return fy_error_wrap(cause,
                       "cannot %s %zu bytes of %s (limit %" PRIu64 " bytes, %" PRIu64
                       " reserved, %" PRIu64 " in use)",
                       verb, bytes, pool->options.name, stats.limit_bytes, stats.reserved_bytes,
                       stats.in_use_bytes);
}

ferry_error *fy_pool_reserve(fy_pool *pool, size_t bytes) {
  fy_pool_request wanted = {.bytes = fy_pool_block_bytes(pool, bytes), .only_reserves = true};
  fy_lock(&pool->family->mutex);
  bool is_settled = serve_from_idle(pool, &wanted);
  fy_unlock(&pool->family->mutex);
  if (!is_settled) {
    grow(pool, &wanted);
    fy_pool_borrow(pool, &wanted);
  }
  return wanted.is_met ? NULL : fy_pool_explain(pool, "reserve", bytes, true, wanted.cause);
}

ferry_error *fy_pool_reserve_blocks(fy_pool *pool, size_t bytes, size_t count) {
  size_t block_bytes = fy_pool_block_bytes(pool, bytes);
  fy_blocking_lock_acquire(&pool->family->growth);
  fy_lock(&pool->family->mutex);
  for (const fy_slab *slab = pool->heap.slabs; slab != NULL; slab = slab->next) {
    count -= fy_min(count, slab->range.bytes / block_bytes);
  }
  size_t most_bytes = bytes_under_limit(pool);
  fy_unlock(&pool->family->mutex);
  fy_pool_request wanted = {.bytes = fy_min(count, most_bytes / block_bytes) * block_bytes,
                            .only_reserves = true};
  if (wanted.bytes > 0) {
    add_slab(pool, &wanted, most_bytes);
  }
  fy_blocking_lock_release(&pool->family->growth);
  return wanted.cause;
}

ferry_error *fy_pool_replace_idle_slabs(fy_pool *pool, size_t bytes) {
  fy_pool_request wanted = {
      .bytes = fy_pool_block_bytes(pool, bytes), .only_reserves = true, .replaces_idle = true};
  fy_blocking_lock_acquire(&pool->family->growth);
  add_slab(pool, &wanted, wanted.bytes);
  fy_blocking_lock_release(&pool->family->growth);
  return wanted.cause;
}

ferry_error *fy_pool_reclaim(fy_pool *pool) {
  fy_blocking_lock_acquire(&pool->family->growth);
  ferry_error *error = reclaim_held(pool, false);
  fy_blocking_lock_release(&pool->family->growth);
  return error;
}

void fy_pool_trim(fy_pool *pool) {
  fy_pool_family *family = pool->family;
  fy_blocking_lock_acquire(&family->growth);
  for (fy_pool *member = family->first; member != NULL; member = member->next_sibling) {
    fy_lock(&family->mutex);
    fy_slab *idle = remove_idle_slabs(member, SIZE_MAX);
    fy_unlock(&family->mutex);
    fy_supply_give_back(&member->supply, idle);
    fy_supply_forget_refusal(&member->supply);
  }
  fy_blocking_lock_release(&family->growth);
}

void fy_pool_empty(fy_pool *pool) {
  ferry_error_destroy(reclaim_held(pool, true));
  fy_pool_trim(pool);
}
