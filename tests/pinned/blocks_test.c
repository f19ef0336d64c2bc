// Blocks: their sizes, their reuse and their references.
#include "base/fixtures.h"
#include "pinned/fake_source.h"
#include "pinned/poison.h"
#include "support/failing_malloc.h"

static const fy_pool_options one_slab = {.limit_bytes = FY_MIB, .slab_bytes = FY_MIB};

static void waste_is_at_most_an_eighth_with_the_slab_counted(void **state) {
  (void)state;
  for (size_t alignment = 64; alignment <= 256; alignment *= 4) {
    fake_source source = {0};
    fy_pool *pool =
        open_pool(&source, (fy_pool_options){.limit_bytes = SIZE_MAX, .alignment = alignment});
    for (size_t power = 4 * FY_KIB; power <= 1024 * FY_MIB; power *= 2) {
      for (size_t bytes = power + 1; bytes < power + power / 4; bytes += power / 16) {
        ferry_block *block = acquire(pool, bytes);
        assert_int_equal(ferry_block_size(block), fy_pool_block_bytes(pool, bytes));
        assert_in_range(source.live_bytes, ferry_block_size(block), bytes + bytes / 8);
        ferry_block_release(block);
        fy_pool_trim(pool);
      }
    }
    close_pool(&source);
  }
}

static void empty_requests_get_blocks_of_their_own(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, one_slab);
  ferry_block *first = acquire(pool, 0);
  ferry_block *second = acquire(pool, 0);
  assert_non_null(ferry_block_data(first));
  assert_ptr_not_equal(ferry_block_data(first), ferry_block_data(second));
  ferry_block_release(first);
  ferry_block_release(second);
  close_pool(&source);
}

static void null_is_accepted(void **state) {
  (void)state;
  assert_null(ferry_block_data(NULL));
  assert_int_equal(ferry_block_size(NULL), 0);
  assert_false(ferry_block_is_pinned(NULL));
  ferry_block_release(NULL);
  fy_pool_destroy(NULL);
}

static void small_blocks_fill_a_slab_and_join_again(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, one_slab);
  static ferry_block *blocks[FY_MIB / 64];
  for (size_t i = 0; i < FY_COUNT_OF(blocks); i++) {
    blocks[i] = acquire(pool, 64);
  }
  assert_null(fy_pool_try_acquire(pool, 1));
  for (size_t i = 0; i < FY_COUNT_OF(blocks); i++) {
    ferry_block_release(blocks[i * 7 % FY_COUNT_OF(blocks)]);
  }
  assert_true(is_served_pinned(pool, FY_MIB));
  assert_int_equal(source.requests, 1);
  close_pool(&source);
}

static void a_hole_is_found_behind_a_slightly_smaller_one(void **state) {
  (void)state;
  const size_t bytes = FY_MIB / 4;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, one_slab);
  ferry_block *larger = acquire(pool, bytes + 64);
  ferry_block *wall = acquire(pool, bytes - 64);
  ferry_block *smaller = acquire(pool, bytes);
  ferry_block *rest = acquire(pool, bytes);
  ferry_block_release(larger);
  ferry_block_release(smaller);
  assert_true(is_served_pinned(pool, bytes + 64));
  ferry_block_release(wall);
  ferry_block_release(rest);
  close_pool(&source);
}

static void steady_state_calls_neither_the_source_nor_malloc(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, one_slab);
  size_t warm_malloc_calls = 0;
  for (int round = 0; round <= 10000; round++) {
    ferry_block *blocks[] = {acquire(pool, 4), acquire(pool, 4096), acquire(pool, 100000)};
    for (size_t i = 0; i < FY_COUNT_OF(blocks); i++) {
      ferry_block_release(blocks[i]);
    }
    warm_malloc_calls = round == 0 ? malloc_calls() : warm_malloc_calls;
  }
  assert_int_equal(malloc_calls(), warm_malloc_calls);
  assert_int_equal(source.requests, 1);
  close_pool(&source);
}

static void a_retained_block_is_not_reused_until_its_last_release(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, one_slab);
  ferry_block *block = acquire(pool, FY_MIB);
  char *middle = (char *)ferry_block_data(block) + FY_MIB / 2;
  assert_ptr_equal(fy_pool_retain_at(pool, middle), block);
  ferry_block_release(block);
  fy_pool_trim(pool);
  assert_null(fy_pool_try_acquire(pool, 1));
  assert_int_equal(stats_of(pool).in_use_bytes, FY_MIB);

  ferry_block_release(block);
  assert_null(fy_pool_retain_at(pool, middle));
  assert_true(is_served_pinned(pool, FY_MIB));
  close_pool(&source);
}

static void foreign_and_idle_addresses_have_no_block(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, one_slab);
  assert_null(fy_pool_retain_at(pool, &source));
  ferry_block *block = acquire(pool, 64);
  uintptr_t data = (uintptr_t)ferry_block_data(block);
  const uintptr_t others[] = {0,          data - 1, data + 64, data + FY_MIB - 1, data + FY_MIB,
                              UINTPTR_MAX};
  for (size_t i = 0; i < FY_COUNT_OF(others); i++) {
    assert_null(fy_pool_retain_at(pool, (void *)others[i]));
  }
  ferry_block_release(block);
  assert_null(fy_pool_retain_at(pool, (void *)data));
  close_pool(&source);
}

static bool release_changes_nothing(void *context) {
  fy_pool *pool = context;
  ferry_block_release(fy_pool_try_acquire(pool, 64));
  return fy_pool_blocks_in_use(pool) == 1;
}

static void release_does_nothing_in_a_forked_child(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, one_slab);
  assert_ok(fy_pool_reserve(pool, 64));
  assert_true(holds_in_child(release_changes_nothing, pool));
  close_pool(&source);
}

#ifdef FY_HAS_ASAN
static void idle_host_memory_is_poisoned(void **state) {
  (void)state;
  fake_source source = {.is_accessible = true};
  fy_pool_options options = one_slab;
  options.poisons_idle = true;
  ferry_block *block = acquire(open_pool(&source, options), 128);
  char *data = ferry_block_data(block);
  assert_ptr_equal(__asan_region_is_poisoned(data, FY_MIB), data + 128);
  ferry_block_release(block);
  assert_true(__asan_address_is_poisoned(data));
  close_pool(&source);
  assert_null(__asan_region_is_poisoned(data, FY_MIB));
}
#endif

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(waste_is_at_most_an_eighth_with_the_slab_counted),
      cmocka_unit_test(empty_requests_get_blocks_of_their_own),
      cmocka_unit_test(null_is_accepted),
      cmocka_unit_test(small_blocks_fill_a_slab_and_join_again),
      cmocka_unit_test(a_hole_is_found_behind_a_slightly_smaller_one),
      cmocka_unit_test(steady_state_calls_neither_the_source_nor_malloc),
      cmocka_unit_test(a_retained_block_is_not_reused_until_its_last_release),
      cmocka_unit_test(foreign_and_idle_addresses_have_no_block),
      cmocka_unit_test(release_does_nothing_in_a_forked_child),
#ifdef FY_HAS_ASAN
      cmocka_unit_test(idle_host_memory_is_poisoned),
#endif
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
