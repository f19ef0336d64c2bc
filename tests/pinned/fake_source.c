#include "pinned/fake_source.h"

#include <sys/mman.h>

static void enter(fake_source *source) {
  (void)fy_pool_blocks_in_use(source->pool);
  if (source->on_call != NULL) {
    source->on_call(source->on_call_context);
  }
}

static void *token_for(void *data, size_t bytes) {
  return (char *)data + bytes;
}

static ferry_error *map_slab(void *context, size_t bytes, void **out_data, void **out_token) {
  fake_source *source = context;
  source->requests++;
  enter(source);
  if (source->refusal != FERRY_OK && bytes > source->grants_up_to) {
    return ferry_error_create(source->refusal, "the driver says no");
  }
  void *data = mmap(NULL, bytes, source->is_accessible ? PROT_READ | PROT_WRITE : PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    return ferry_error_create(FERRY_RESOURCE_EXHAUSTED, "mmap failed");
  }
  size_t live_bytes = atomic_fetch_add(&source->live_bytes, bytes) + bytes;
  size_t peak = source->peak_bytes;
  while (peak < live_bytes &&
         !atomic_compare_exchange_weak(&source->peak_bytes, &peak, live_bytes)) {
  }
  *out_data = data;
  *out_token = token_for(data, bytes);
  return NULL;
}

static void unmap_slab(void *context, void *data, size_t bytes, void *token) {
  fake_source *source = context;
  source->frees++;
  enter(source);
  if (token != token_for(data, bytes) || munmap(data, bytes) != 0) {
    source->bad_frees++;
  }
  source->live_bytes -= bytes;
}

fy_pool *open_pool(fake_source *source, fy_pool_options options) {
  options.name = "test memory";
  options.source = (fy_slab_source){.context = source, .allocate = map_slab, .free = unmap_slab};
  options.alignment = options.alignment ? options.alignment : 64;
  assert_ok(fy_pool_create(&options, &source->pool));
  return source->pool;
}

void close_pool(fake_source *source) {
  ferry_pinned_stats stats = stats_of(source->pool);
  assert_int_equal(fy_pool_blocks_in_use(source->pool), 0);
  assert_int_equal(stats.in_use_bytes, 0);
  assert_int_equal(stats.reserved_bytes, source->live_bytes);
  assert_in_range(source->peak_bytes, 0, stats.limit_bytes);
  fy_pool_destroy(source->pool);
  assert_int_equal(source->live_bytes, 0);
  assert_int_equal(source->bad_frees, 0);
}

ferry_block *acquire(fy_pool *pool, size_t bytes) {
  ferry_block *block = NULL;
  assert_ok(fy_pool_acquire(pool, bytes, ANY_MEANS, &block));
  assert_true(ferry_block_size(block) >= bytes);
  return block;
}

bool is_served_pinned(fy_pool *pool, size_t bytes) {
  ferry_block *block = acquire(pool, bytes);
  bool is_pinned = ferry_block_is_pinned(block);
  ferry_block_release(block);
  return is_pinned;
}

ferry_pinned_stats stats_of(fy_pool *pool) {
  ferry_pinned_stats stats;
  fy_pool_get_stats(pool, &stats);
  return stats;
}
