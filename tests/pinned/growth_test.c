// Slabs: the limit, reserve, trim and the statistics.
#include "pinned/fake_source.h"

static const fy_pool_options capped = {.limit_bytes = 256 * FY_MIB, .slab_bytes = 4 * FY_MIB};

static void an_idle_slab_makes_way_for_a_larger_one(void **state) {
  (void)state;
  fake_source source = {.is_accessible = true};
  fy_pool *pool = open_pool(&source, capped);
  assert_true(is_served_pinned(pool, 150 * FY_MIB));
  ferry_block *block = acquire(pool, 200 * FY_MIB);
  memset(ferry_block_data(block), 1, 200 * FY_MIB);
  assert_int_equal(source.live_bytes, 200 * FY_MIB);
  ferry_block_release(block);
  close_pool(&source);
}

static void small_blocks_that_returned_do_not_hold_their_slab(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, capped);
  assert_true(is_served_pinned(pool, 64));
  assert_true(is_served_pinned(pool, capped.limit_bytes));
  assert_true(is_served_pinned(pool, 64));
  fy_pool_trim(pool);
  assert_int_equal(source.live_bytes, 0);
  close_pool(&source);
}

static void idle_slabs_go_only_as_far_as_that_helps(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, capped);
  ferry_block *quarters[4];
  for (size_t i = 0; i < 4; i++) {
    quarters[i] = acquire(pool, 64 * FY_MIB);
  }
  for (size_t i = 1; i < 4; i++) {
    ferry_block_release(quarters[i]);
  }
  assert_fails(fy_pool_reserve(pool, 193 * FY_MIB), FERRY_RESOURCE_EXHAUSTED, "pass the limit");
  assert_int_equal(source.frees, 0);
  assert_true(is_served_pinned(pool, 100 * FY_MIB));
  assert_int_equal(source.frees, 2);
  ferry_block_release(quarters[0]);
  close_pool(&source);
}

static void the_last_slab_shrinks_to_fit_the_limit(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, (fy_pool_options){.limit_bytes = 1000, .slab_bytes = FY_MIB});
  assert_true(is_served_pinned(pool, 1));
  assert_int_equal(source.live_bytes, 960);
  assert_fails(fy_pool_reserve(pool, 961), FERRY_RESOURCE_EXHAUSTED, "limit 1000 bytes");
  close_pool(&source);
}

static void creeping_sizes_share_slabs(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, capped);
  for (size_t bytes = 16 * FY_MIB; bytes < 20 * FY_MIB; bytes += 4 * FY_KIB) {
    assert_true(is_served_pinned(pool, bytes));
  }
  assert_int_equal(source.requests, 3);
  close_pool(&source);
}

static void reserve_grows_once_and_takes_no_block(void **state) {
  (void)state;
  const size_t bytes = 5 * FY_MIB + 1;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, capped);
  assert_null(fy_pool_try_acquire(pool, bytes));
  assert_int_equal(source.requests, 0);
  assert_ok(fy_pool_reserve(pool, bytes));
  assert_ok(fy_pool_reserve(pool, bytes));
  assert_int_equal(stats_of(pool).acquisitions, 0);

  ferry_block *block = fy_pool_try_acquire(pool, bytes);
  assert_true(ferry_block_is_pinned(block));
  assert_int_equal(source.requests, 1);
  ferry_block_release(block);
  close_pool(&source);
}

static void statistics_follow_acquire_release_and_trim(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_pool(&source, capped);
  ferry_block *kept = acquire(pool, 100);
  ferry_block_release(acquire(pool, 8 * FY_MIB));
  assert_int_equal(source.frees, 0);
  fy_pool_trim(pool);

  ferry_pinned_stats stats = stats_of(pool);
  assert_int_equal(stats.struct_size, sizeof stats);
  assert_int_equal(stats.limit_bytes, 256 * FY_MIB);
  assert_int_equal(stats.reserved_bytes, 4 * FY_MIB);
  assert_int_equal(stats.peak_reserved_bytes, 12 * FY_MIB);
  assert_int_equal(stats.in_use_bytes, 128);
  assert_int_equal(stats.peak_in_use_bytes, 8 * FY_MIB + 128);
  assert_int_equal(stats.acquisitions, 2);
  assert_int_equal(stats.fallbacks, 0);
  assert_int_equal(stats.driver_allocations, 2);
  assert_true(stats.pinning_ns > 0);
  assert_int_equal(fy_pool_blocks_in_use(pool), 1);
  ferry_block_release(kept);
  close_pool(&source);
}

static void a_refused_slab_is_retried_at_the_size_needed(void **state) {
  (void)state;
  fake_source source = {.refusal = FERRY_RESOURCE_EXHAUSTED, .grants_up_to = 64 * FY_KIB};
  fy_pool *pool = open_pool(&source, capped);
  ferry_block *first = acquire(pool, 8192);
  assert_int_equal(source.requests, 2);
  assert_int_equal(source.live_bytes, 8192);

  ferry_block *second = acquire(pool, 8192);
  assert_int_equal(source.requests, 3);
  ferry_block_release(first);
  ferry_block_release(second);
  close_pool(&source);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_idle_slab_makes_way_for_a_larger_one),
      cmocka_unit_test(small_blocks_that_returned_do_not_hold_their_slab),
      cmocka_unit_test(idle_slabs_go_only_as_far_as_that_helps),
      cmocka_unit_test(the_last_slab_shrinks_to_fit_the_limit),
      cmocka_unit_test(creeping_sizes_share_slabs),
      cmocka_unit_test(reserve_grows_once_and_takes_no_block),
      cmocka_unit_test(statistics_follow_acquire_release_and_trim),
      cmocka_unit_test(a_refused_slab_is_retried_at_the_size_needed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
