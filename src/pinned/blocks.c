// Making pools, and handing their blocks out and back. growth.c has what may call a source.
#include <stdlib.h>

#include "base/fork.h"
#include "pinned/family.h"
#include "pinned/growth.h"

#define MAX_REQUEST_BYTES ((size_t)PTRDIFF_MAX)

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

void fy_pool_destroy(fy_pool *pool) {
  if (pool != NULL) {
    fy_pool_empty(pool);
  }
  while (pool != NULL) {
    fy_pool *next = pool->next_sibling;
    fy_heap_deinit(&pool->heap);
    free(pool);
    pool = next;
  }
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
  fy_pool_request wanted = {.bytes = fy_pool_block_bytes(pool, bytes),
                            .may_fall_back = (flags & FY_POOL_MAY_FALL_BACK) &&
                                             pool->options.fallback != FY_FALLBACK_NONE};
  if (may_grow) {
    fy_pool_grow(pool, &wanted);
  }
  fy_pool_borrow(pool, &wanted);
  bool is_first_fallback = false;
  if (!wanted.is_met && wanted.may_fall_back) {
    wanted.block = fall_back(pool, wanted.bytes, &is_first_fallback);
  }
  if (wanted.block == NULL) {
    ferry_error *error = fy_pool_explain(pool, "acquire", bytes, may_grow, wanted.cause);
    return wanted.may_fall_back ? fy_error_wrap(error, "out of host memory to fall back on")
                                : error;
  }

  if (is_first_fallback && pool->options.fallback == FY_FALLBACK_WARN) {
    wanted.cause = fy_pool_explain(pool, "acquire", bytes, may_grow, wanted.cause);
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
    fy_block_hand_out(pool, block);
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
    fy_pool_request wanted = {.bytes = fy_pool_block_bytes(pool, bytes)};
    fy_pool_borrow(pool, &wanted);
    block = wanted.block;
  }
  return block;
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
        fy_block_make_idle(block);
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
