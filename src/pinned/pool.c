#include "pinned/pool.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/fork.h"
#include "pinned/held.h"
#include "pinned/poison.h"
#include "pinned/supply.h"

#define MAX_REQUEST_BYTES ((size_t)PTRDIFF_MAX)

// What a pool has in common with its siblings.
typedef struct pool_family {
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
} pool_family;

struct fy_pool {
  pool_family *family;
  pool_family own_family; // Only the first member's is used.
  _Atomic(fy_pool *) next_sibling;
  size_t reserved_bytes;
  fy_heap heap;
  fy_pool_options options;
  fy_supply supply;
};

// One allocation holds this and the memory that it describes.
typedef struct fallback_block {
  ferry_block block;
  fy_range range;
} fallback_block;

size_t fy_pool_block_bytes(const fy_pool *pool, size_t bytes) {
  return bytes > MAX_REQUEST_BYTES ? SIZE_MAX
                                   : fy_align_up(fy_max(bytes, 1), pool->options.alignment);
}

ferry_error *fy_pool_create(const fy_pool_options *options, fy_pool **out_pool) {
  fy_fork_watch();
  fy_pool *pool = calloc(1, sizeof *pool);
  if (pool == NULL || !fy_heap_init(&pool->heap)) {
    free(pool);
    return fy_out_of_memory();
  }
  pool->family = &pool->own_family;
  pool->family->first = pool;
  pool->family->members = 1;
  pool->options = *options;
  pool->options.limit_bytes = fy_min(options->limit_bytes, MAX_REQUEST_BYTES);
  pool->options.limit_bytes &= ~(options->alignment - 1);
  pool->options.slab_bytes = fy_pool_block_bytes(pool, options->slab_bytes);
  pool->supply.options = &pool->options;
  pool->family->stats.struct_size = sizeof pool->family->stats;
  pool->family->stats.limit_bytes = options->limit_bytes;
  *out_pool = pool;
  return NULL;
}

ferry_error *fy_pool_create_sibling(fy_pool *first, void *source_context, fy_pool **out_pool) {
  fy_pool_options options = first->options;
  options.source.context = source_context;
  FY_TRY(fy_pool_create(&options, out_pool));
  fy_pool *pool = *out_pool;
  pool->family = first->family;
  fy_lock(&pool->family->mutex);
  pool->family->members++;
  pool->next_sibling = first->next_sibling;
  first->next_sibling = pool;
  fy_unlock(&pool->family->mutex);
  return NULL;
}

// Call it with the mutex held.
static inline void make_idle(ferry_block *block) {
  block->is_exported = false;
  fy_poison(&block->pool->options, block->data, block->bytes);
  fy_heap_put(&block->pool->heap, block);
}

// Waits for the users of the blocks that are held now, and makes those blocks idle. If the wait
// fails they stay held, unless the pool `is_ending`. Needs the lock for growth, or the last user.
static ferry_error *reclaim_held(fy_pool *pool, bool is_ending) {
  pool_family *family = pool->family;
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
      make_idle(block);
    } else {
      fy_held_add(&family->held, block);
    }
  }
  fy_unlock(&family->mutex);
  return error;
}

void fy_pool_destroy(fy_pool *pool) {
  if (pool != NULL) {
    ferry_error_destroy(reclaim_held(pool, true));
    fy_pool_trim(pool);
  }
  while (pool != NULL) {
    fy_pool *next = pool->next_sibling;
    fy_heap_deinit(&pool->heap);
    free(pool);
    pool = next;
  }
}

// Call it with the mutex held.
static inline ferry_block *hand_out(fy_pool *pool, ferry_block *block) {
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

// A request to acquire or reserve a block, on the slow path. If it ends with neither `is_met` nor a
// `cause`, it failed for lack of space.
typedef struct request {
  size_t bytes; // Rounded up by fy_pool_block_bytes.
  bool only_reserves;
  bool replaces_idle;
  bool may_fall_back;
  bool is_met;
  ferry_block *block;
  ferry_error *cause;
} request;

// Returns whether the request has been met or has failed. Call it with the mutex held.
static bool serve_from_idle(fy_pool *pool, request *wanted) {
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
    wanted->block = hand_out(pool, block);
  }
  wanted->is_met = true;
  return true;
}

// The same, from any member of the family. A sibling's memory is second best, but it is far better
// than unpinned memory or a failure.
static bool serve_from_family(fy_pool *pool, request *wanted) {
  for (fy_pool *member = pool->family->first; member != NULL; member = member->next_sibling) {
    if (serve_from_idle(member, wanted)) {
      return true;
    }
  }
  return false;
}

// For a request that its own pool could not meet. Its cause stays unless this meets it.
static void borrow(fy_pool *pool, request *wanted) {
  if (wanted->is_met || pool->family->first->next_sibling == NULL) {
    return;
  }
  request again = {.bytes = wanted->bytes, .only_reserves = wanted->only_reserves};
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
static void add_slab(fy_pool *pool, request *wanted, size_t most_bytes) {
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
static void grow_locked(fy_pool *pool, request *wanted) {
  pool_family *family = pool->family;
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
static void reclaim_or_grow(fy_pool *pool, request *wanted) {
  pool_family *family = pool->family;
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

static void grow(fy_pool *pool, request *wanted) {
  if (wanted->bytes <= pool->options.limit_bytes) {
    fy_blocking_lock_acquire(&pool->family->growth);
    reclaim_or_grow(pool, wanted);
    fy_blocking_lock_release(&pool->family->growth);
  }
}

static void trim_and_grow(fy_pool *pool, request *wanted) {
  pool_family *family = pool->family;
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

// Takes `cause`, which is null for a lack of space.
static ferry_error *explain(fy_pool *pool, const char *verb, size_t bytes, bool could_grow,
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

// Returns null when memory runs out.
static ferry_block *fall_back(fy_pool *pool, size_t bytes, bool *out_is_first) {
  size_t overhead = sizeof(fallback_block) + pool->options.alignment;
  fallback_block *fallback =
      bytes <= MAX_REQUEST_BYTES - overhead ? malloc(overhead + bytes) : NULL;
  if (fallback == NULL) {
    return NULL;
  }
  char *data = (char *)fy_align_up((uintptr_t)(fallback + 1), pool->options.alignment);
  *fallback =
      (fallback_block){.block = {.data = data, .bytes = bytes, .pool = pool, .references = 1},
                       .range = {.data = data, .bytes = bytes}};
  fy_lock(&pool->family->mutex);
  fy_ranges_insert(&pool->family->fallback_ranges, &fallback->range);
  pool->family->blocks_in_use++;
  pool->family->stats.acquisitions++;
  *out_is_first = pool->family->stats.fallbacks++ == 0;
  fy_unlock(&pool->family->mutex);
  return &fallback->block;
}

// Goes on with a request that no idle block could meet.
__attribute__((noinline)) static ferry_error *
acquire_slowly(fy_pool *pool, size_t bytes, unsigned flags, ferry_block **out_block) {
  bool may_grow = flags & FY_POOL_MAY_GROW;
  request wanted = {.bytes = fy_pool_block_bytes(pool, bytes),
                    .may_fall_back = (flags & FY_POOL_MAY_FALL_BACK) &&
                                     pool->options.fallback != FY_FALLBACK_NONE};
  if (may_grow) {
    (pool->options.max_idle_bytes > 0 ? trim_and_grow : grow)(pool, &wanted);
  }
  borrow(pool, &wanted);
  bool is_first_fallback = false;
  if (!wanted.is_met && wanted.may_fall_back) {
    wanted.block = fall_back(pool, wanted.bytes, &is_first_fallback);
  }
  if (wanted.block == NULL) {
    ferry_error *error = explain(pool, "acquire", bytes, may_grow, wanted.cause);
    return wanted.may_fall_back ? fy_error_wrap(error, "out of host memory to fall back on")
                                : error;
  }

  if (is_first_fallback && pool->options.fallback == FY_FALLBACK_WARN) {
    wanted.cause = explain(pool, "acquire", bytes, may_grow, wanted.cause);
    fy_warn("%s; using unpinned memory, which is slower. Later fallbacks are only counted",
            ferry_error_message(wanted.cause));
  }
  ferry_error_destroy(wanted.cause);
  *out_block = wanted.block;
  return NULL;
}

static inline ferry_block *take_idle(fy_pool *pool, size_t bytes) {
  size_t block_bytes = fy_pool_block_bytes(pool, bytes);
  fy_lock(&pool->family->mutex);
  ferry_block *block = fy_heap_take_quick(&pool->heap, block_bytes);
  if (block == NULL) {
    ferry_block *fit = fy_heap_find(&pool->heap, block_bytes);
    block = fit ? fy_heap_carve(&pool->heap, fit, block_bytes) : NULL;
  }
  if (block != NULL) {
    hand_out(pool, block);
  }
  fy_unlock(&pool->family->mutex);
  return block;
}

ferry_block *fy_pool_try_acquire(fy_pool *pool, size_t bytes) {
  return take_idle(pool, bytes);
}

ferry_error *fy_pool_acquire(fy_pool *pool, size_t bytes, unsigned flags, ferry_block **out_block) {
  ferry_block *block = take_idle(pool, bytes);
  if (block == NULL) {
    return acquire_slowly(pool, bytes, flags, out_block);
  }
  *out_block = block;
  return NULL;
}

ferry_block *fy_pool_acquire_or_null(fy_pool *pool, size_t bytes, unsigned flags) {
  ferry_block *block = take_idle(pool, bytes);
  if (block == NULL && flags != 0) {
    ferry_error_destroy(acquire_slowly(pool, bytes, flags, &block));
  } else if (block == NULL) {
    request wanted = {.bytes = fy_pool_block_bytes(pool, bytes)};
    borrow(pool, &wanted);
    block = wanted.block;
  }
  return block;
}

ferry_error *fy_pool_reserve(fy_pool *pool, size_t bytes) {
  request wanted = {.bytes = fy_pool_block_bytes(pool, bytes), .only_reserves = true};
  fy_lock(&pool->family->mutex);
  bool is_settled = serve_from_idle(pool, &wanted);
  fy_unlock(&pool->family->mutex);
  if (!is_settled) {
    grow(pool, &wanted);
    borrow(pool, &wanted);
  }
  return wanted.is_met ? NULL : explain(pool, "reserve", bytes, true, wanted.cause);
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
  request wanted = {.bytes = fy_min(count, most_bytes / block_bytes) * block_bytes,
                    .only_reserves = true};
  if (wanted.bytes > 0) {
    add_slab(pool, &wanted, most_bytes);
  }
  fy_blocking_lock_release(&pool->family->growth);
  return wanted.cause;
}

ferry_error *fy_pool_replace_idle_slabs(fy_pool *pool, size_t bytes) {
  request wanted = {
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
  pool_family *family = pool->family;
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

ferry_block *fy_pool_retain_at(fy_pool *pool, const void *address) {
  uintptr_t at = (uintptr_t)address;
  fy_pool *member = pool->family->first;
  while (member != NULL && !fy_ranges_may_hold(&member->heap.slab_ranges, at)) {
    member = member->next_sibling;
  }
  if (member == NULL && !fy_ranges_may_hold(&pool->family->fallback_ranges, at)) {
    return NULL;
  }
  fy_lock(&pool->family->mutex);
  ferry_block *block = NULL;
  for (; member != NULL && block == NULL; member = member->next_sibling) {
    block = fy_heap_block_at(&member->heap, at);
  }
  if (block == NULL) {
    fy_range *range = fy_ranges_find(&pool->family->fallback_ranges, at);
    block = range ? &FY_CONTAINER_OF(range, fallback_block, range)->block : NULL;
  }
  bool is_in_use = block != NULL && block->references > 0;
  if (is_in_use) {
    block->references++;
  }
  fy_unlock(&pool->family->mutex);
  return is_in_use ? block : NULL;
}

void fy_pool_get_stats(fy_pool *pool, ferry_pinned_stats *out_stats) {
  fy_lock(&pool->family->mutex);
  *out_stats = pool->family->stats;
  fy_unlock(&pool->family->mutex);
}

size_t fy_pool_blocks_in_use(fy_pool *pool) {
  fy_lock(&pool->family->mutex);
  size_t blocks = pool->family->blocks_in_use;
  fy_unlock(&pool->family->mutex);
  return blocks;
}

const fy_pool_options *fy_pool_get_options(const fy_pool *pool) {
  return &pool->options;
}

fy_pool *fy_block_pool(const ferry_block *block) {
  return block->pool;
}

void fy_block_set_internal(ferry_block *block) {
  fy_lock(&block->pool->family->mutex);
  block->pool->family->blocks_in_use--;
  block->is_internal = true;
  fy_unlock(&block->pool->family->mutex);
}

void *ferry_block_data(const ferry_block *block) {
  return block ? block->data : NULL;
}

size_t ferry_block_size(const ferry_block *block) {
  return block ? block->bytes : 0;
}

bool ferry_block_is_pinned(const ferry_block *block) {
  return block != NULL && block->slab != NULL;
}

void ferry_block_mark_exported(ferry_block *block) {
  if (block != NULL && !fy_in_forked_child && block->pool->options.source.await_users != NULL) {
    fy_lock(&block->pool->family->mutex);
    block->is_exported = true;
    fy_unlock(&block->pool->family->mutex);
  }
}

// Once the last block is back another thread may destroy the pool, so nothing after the unlock
// touches it.
void ferry_block_release(ferry_block *block) {
  if (block == NULL || fy_in_forked_child) {
    return;
  }
  fy_pool *pool = block->pool;
  fallback_block *to_free = NULL;
  fy_lock(&pool->family->mutex);
  if (--block->references == 0) {
    pool->family->blocks_in_use -= !block->is_internal;
    block->is_internal = false;
    if (pool->options.block_returned != NULL) {
      fy_signal_notify(pool->options.block_returned);
    }
    if (block->slab != NULL) {
      pool->family->stats.in_use_bytes -= block->bytes;
      if (block->is_exported) {
        fy_held_add(&pool->family->held, block);
      } else {
        make_idle(block);
      }
    } else {
      to_free = FY_CONTAINER_OF(block, fallback_block, block);
      fy_ranges_remove(&pool->family->fallback_ranges, &to_free->range);
    }
  }
  fy_unlock(&pool->family->mutex);
  if (to_free != NULL) {
    free(to_free);
  }
}
