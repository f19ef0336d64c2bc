// Seeded random use of a pool, checked at each step against a plain list of the blocks held.
#include "pinned/fake_source.h"

enum {
  MAX_HELD = 512
};

typedef struct model {
  fake_source source;
  fy_pool_options options;
  uint64_t seed;
  size_t size_bits;
  ferry_block *held[MAX_HELD];
  size_t pinned_bytes;
} model;

static uintptr_t begin_of(const ferry_block *block) {
  return (uintptr_t)ferry_block_data(block);
}

static uintptr_t end_of(const ferry_block *block) {
  return begin_of(block) + ferry_block_size(block);
}

static size_t pinned_size(const ferry_block *block) {
  return ferry_block_is_pinned(block) ? ferry_block_size(block) : 0;
}

// The held block that overlaps the addresses, or null.
static ferry_block *held_in(const model *self, uintptr_t begin, uintptr_t end) {
  for (size_t i = 0; i < MAX_HELD; i++) {
    if (self->held[i] != NULL && begin_of(self->held[i]) < end && begin < end_of(self->held[i])) {
      return self->held[i];
    }
  }
  return NULL;
}

static void check_lookup(const model *self, uintptr_t address) {
  ferry_block *found = fy_pool_retain_at(self->source.pool, (void *)address);
  assert_ptr_equal(found, held_in(self, address, address + 1));
  ferry_block_release(found);
}

static void take(model *self, size_t slot) {
  fy_pool *pool = self->source.pool;
  size_t bytes = random_size(&self->seed, self->size_bits);
  ferry_block *block = acquire(pool, bytes);
  assert_int_equal(ferry_block_size(block), fy_pool_block_bytes(pool, bytes));
  assert_int_equal(begin_of(block) % self->options.alignment, 0);
  assert_null(held_in(self, begin_of(block), end_of(block)));
  if (!ferry_block_is_pinned(block) && random_below(&self->seed, 4) == 0) {
    // It fell back only if giving back every idle slab would not have made room.
    fy_pool_trim(pool);
    assert_true(self->source.live_bytes + ferry_block_size(block) > self->options.limit_bytes);
  }
  self->held[slot] = block;
  self->pinned_bytes += pinned_size(block);
}

static void give(model *self, size_t slot) {
  self->pinned_bytes -= pinned_size(self->held[slot]);
  ferry_block_release(self->held[slot]);
  self->held[slot] = NULL;
}

static void step(model *self) {
  size_t slot = random_below(&self->seed, MAX_HELD);
  bool was_held = self->held[slot] != NULL;
  if (!was_held) {
    take(self, slot);
  }
  uintptr_t begin = begin_of(self->held[slot]);
  uintptr_t end = end_of(self->held[slot]);
  if (was_held) {
    give(self, slot);
  }
  const uintptr_t probes[] = {begin - 1, begin, begin + (end - begin) / 2, end - 1, end};
  check_lookup(self, probes[random_below(&self->seed, FY_COUNT_OF(probes))]);
  assert_int_equal(stats_of(self->source.pool).in_use_bytes, self->pinned_bytes);
}

static void run(fy_pool_options options, size_t size_bits, uint64_t seed) {
  options.fallback = FY_FALLBACK_SILENT;
  model self = {.options = options, .seed = seed, .size_bits = size_bits};
  fy_pool *pool = open_pool(&self.source, options);
  while (stats_of(pool).acquisitions < 10000) {
    step(&self);
  }
  assert_in_range(stats_of(pool).fallbacks, 1, 5000);
  for (size_t slot = 0; slot < MAX_HELD; slot++) {
    give(&self, slot);
  }
  // Only a slab that has joined into one block again is given back.
  fy_pool_trim(pool);
  assert_int_equal(self.source.live_bytes, 0);
  close_pool(&self.source);
}

static void large_blocks_under_a_256_mib_limit(void **state) {
  (void)state;
  run((fy_pool_options){.limit_bytes = 256 * FY_MIB, .slab_bytes = 4 * FY_MIB, .alignment = 64}, 25,
      1);
}

static void small_blocks_in_one_crowded_slab(void **state) {
  (void)state;
  run((fy_pool_options){.limit_bytes = 192 * FY_KIB, .slab_bytes = FY_MIB, .alignment = 64}, 13, 2);
}

static void mixed_blocks_in_many_small_slabs(void **state) {
  (void)state;
  run((fy_pool_options){.limit_bytes = 2 * FY_MIB, .slab_bytes = 10000, .alignment = 256}, 17, 3);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(large_blocks_under_a_256_mib_limit),
      cmocka_unit_test(small_blocks_in_one_crowded_slab),
      cmocka_unit_test(mixed_blocks_in_many_small_slabs),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
