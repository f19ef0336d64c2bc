// What a pool does with no block to give: fall back, back off, or say why.
#include "base/fixtures.h"
#include "pinned/fake_source.h"
#include "support/failing_malloc.h"

static fy_pool *open_with(fake_source *source, fy_fallback fallback) {
  return open_pool(source, (fy_pool_options){.limit_bytes = FY_MIB,
                                             .slab_bytes = 64 * FY_KIB,
                                             .alignment = 256,
                                             .fallback = fallback});
}

// The acquisition must leave its output alone.
static ferry_error *refusal_of(fy_pool *pool, size_t bytes, unsigned flags) {
  ferry_block *block = NULL;
  ferry_error *error = fy_pool_acquire(pool, bytes, flags, &block);
  assert_null(block);
  return error;
}

static void refused_pinning_falls_back_with_one_warning(void **state) {
  (void)state;
  const ferry_code codes[] = {FERRY_RESOURCE_EXHAUSTED, FERRY_INTERNAL};
  for (size_t i = 0; i < FY_COUNT_OF(codes); i++) {
    captured_log log = {0};
    ferry_log_set_hook(capture_warning, &log);
    fake_source source = {.refusal = codes[i]};
    fy_pool *pool = open_with(&source, FY_FALLBACK_WARN);
    for (size_t bytes = 100; bytes < 200; bytes++) {
      ferry_block *block = acquire(pool, bytes);
      assert_false(ferry_block_is_pinned(block));
      memset(ferry_block_data(block), 1, ferry_block_size(block));
      ferry_block_release(block);
    }
    ferry_log_set_hook(NULL, NULL);
    assert_int_equal(log.count, 1);
    assert_contains(log.last, "100 bytes of test memory");
    assert_contains(log.last, "the driver says no");
    assert_int_equal(stats_of(pool).fallbacks, 100);
    assert_int_equal(stats_of(pool).acquisitions, 100);
    assert_int_equal(stats_of(pool).driver_allocations, 0);
    close_pool(&source);
  }
}

static void a_silent_pool_only_counts(void **state) {
  (void)state;
  captured_log log = {0};
  ferry_log_set_hook(capture_warning, &log);
  fake_source source = {0};
  fy_pool *pool = open_with(&source, FY_FALLBACK_SILENT);
  assert_false(is_served_pinned(pool, FY_MIB + 1));
  ferry_log_set_hook(NULL, NULL);
  assert_int_equal(log.count, 0);
  assert_int_equal(stats_of(pool).fallbacks, 1);
  close_pool(&source);
}

static void acquire_in_hook(void *context, const char *message) {
  (void)message;
  assert_true(is_served_pinned(context, 1));
}

static void the_log_hook_may_grow_the_pool(void **state) {
  (void)state;
  fake_source source = {.refusal = FERRY_RESOURCE_EXHAUSTED, .grants_up_to = 64 * FY_KIB};
  fy_pool *pool = open_with(&source, FY_FALLBACK_WARN);
  ferry_log_set_hook(acquire_in_hook, pool);
  assert_false(is_served_pinned(pool, FY_MIB));
  ferry_log_set_hook(NULL, NULL);
  assert_int_equal(stats_of(pool).acquisitions, 2);
  close_pool(&source);
}

static void flags_bound_how_far_a_request_goes(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_with(&source, FY_FALLBACK_SILENT);
  assert_fails(refusal_of(pool, 7, 0), FERRY_RESOURCE_EXHAUSTED, "7 bytes", "may not grow");
  assert_fails(refusal_of(pool, 2 * FY_MIB, FY_POOL_MAY_GROW), FERRY_RESOURCE_EXHAUSTED,
               "pass the limit");
  ferry_block *block = NULL;
  assert_ok(fy_pool_acquire(pool, 7, FY_POOL_MAY_FALL_BACK, &block));
  assert_false(ferry_block_is_pinned(block));
  assert_int_equal(source.requests, 0);
  ferry_block_release(block);
  close_pool(&source);
}

static void a_strict_pool_names_size_limit_and_cause(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_with(&source, FY_FALLBACK_NONE);
  ferry_block *held = acquire(pool, 1000);
  assert_fails(refusal_of(pool, 1000000, ANY_MEANS), FERRY_RESOURCE_EXHAUSTED,
               "cannot acquire 1000000 bytes of test memory (limit 1048576 bytes, 65536 reserved, "
               "1024 in use): that would pass the limit");
  source.refusal = FERRY_INTERNAL;
  assert_fails(refusal_of(pool, 65000, ANY_MEANS), FERRY_INTERNAL, "65000 bytes of test memory",
               "limit 1048576", "the driver says no");
  assert_fails(fy_pool_reserve(pool, 65000), FERRY_INTERNAL, "cannot reserve 65000 bytes",
               "the driver says no");

  source.refusal = FERRY_OK;
  assert_true(is_served_pinned(pool, 65000));
  assert_int_equal(stats_of(pool).fallbacks, 0);
  ferry_block_release(held);
  close_pool(&source);
}

static void absurd_sizes_are_errors(void **state) {
  (void)state;
  const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 63, SIZE_MAX - 300, SIZE_MAX / 2 + 1, SIZE_MAX / 2};
  fake_source source = {0};
  fy_pool *pool = open_pool(
      &source, (fy_pool_options){.limit_bytes = SIZE_MAX, .fallback = FY_FALLBACK_SILENT});
  assert_ok(fy_pool_reserve(pool, FY_MIB));
  for (size_t i = 0; i < FY_COUNT_OF(sizes); i++) {
    char text[32];
    (void)snprintf(text, sizeof text, "%zu bytes of", sizes[i]);
    assert_true(fy_pool_block_bytes(pool, sizes[i]) >= sizes[i]);
    assert_null(fy_pool_try_acquire(pool, sizes[i]));
    assert_fails(refusal_of(pool, sizes[i], ANY_MEANS), FERRY_RESOURCE_EXHAUSTED, text);
    assert_fails(fy_pool_reserve(pool, sizes[i]), FERRY_RESOURCE_EXHAUSTED, text);
  }
  assert_fails(fy_pool_reserve(pool, SIZE_MAX / 4), FERRY_RESOURCE_EXHAUSTED, "mmap failed");
  assert_int_equal(source.live_bytes, FY_MIB);
  close_pool(&source);
}

static fy_pool *open_after_many_refusals(fake_source *source) {
  source->refusal = FERRY_RESOURCE_EXHAUSTED;
  fy_pool *pool = open_with(source, FY_FALLBACK_SILENT);
  for (int i = 0; i < 10000; i++) {
    assert_false(is_served_pinned(pool, 64));
  }
  source->refusal = FERRY_OK;
  return pool;
}

static void a_failing_source_is_asked_rarely_and_recovers(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_after_many_refusals(&source);
  assert_in_range(source.requests, 2, 40);
  for (int fallbacks = 0; !is_served_pinned(pool, 64); fallbacks++) {
    assert_in_range(fallbacks, 0, 1024);
  }
  assert_int_equal(source.live_bytes, 64 * FY_KIB);
  close_pool(&source);
}

static void a_large_request_or_a_trim_ends_the_back_off(void **state) {
  (void)state;
  fake_source source = {0};
  fy_pool *pool = open_after_many_refusals(&source);
  ferry_block *large = acquire(pool, 128 * FY_KIB);
  assert_true(ferry_block_is_pinned(large));
  assert_true(is_served_pinned(pool, 64));
  ferry_block_release(large);
  close_pool(&source);

  pool = open_after_many_refusals(&source);
  fy_pool_trim(pool);
  assert_true(is_served_pinned(pool, 64));
  close_pool(&source);
}

static void create_survives_each_failed_malloc(void **state) {
  (void)state;
  const fy_pool_options options = {.alignment = 64};
  fy_pool *pool = NULL;
  for (size_t successes = 0; pool == NULL; successes++) {
    malloc_fail_after(successes);
    ferry_error *error = fy_pool_create(&options, &pool);
    if (malloc_has_failed()) {
      assert_fails(error, FERRY_RESOURCE_EXHAUSTED, "out of host memory");
      assert_null(pool);
    } else {
      assert_ok(error);
    }
  }
  fy_pool_destroy(pool);
}

// Needs several slabs and batches of records, and then passes the limit.
static void fill_beyond_the_limit(fy_pool *pool, fy_fallback fallback) {
  ferry_block *blocks[260] = {0};
  size_t served = 0;
  for (size_t i = 0; i < FY_COUNT_OF(blocks); i++) {
    ferry_error *error = fy_pool_acquire(pool, 4096, ANY_MEANS, &blocks[i]);
    assert_int_equal(ferry_error_code(error), blocks[i] ? FERRY_OK : FERRY_RESOURCE_EXHAUSTED);
    ferry_error_destroy(error);
    served += blocks[i] != NULL;
  }
  size_t least = fallback == FY_FALLBACK_NONE ? FY_MIB / 4096 : FY_COUNT_OF(blocks) - 1;
  assert_in_range(served, least, FY_COUNT_OF(blocks));
  for (size_t i = 0; i < FY_COUNT_OF(blocks); i++) {
    ferry_block_release(blocks[i]);
  }
}

static void a_failed_malloc_costs_at_most_its_own_request(void **state) {
  (void)state;
  for (fy_fallback fallback = FY_FALLBACK_NONE; fallback <= FY_FALLBACK_WARN; fallback++) {
    size_t successes = 0;
    for (bool has_failed = true; has_failed; successes++) {
      fake_source source = {0};
      fy_pool *pool = open_with(&source, fallback);
      malloc_fail_after(successes);
      fill_beyond_the_limit(pool, fallback);
      has_failed = malloc_has_failed();
      assert_true(is_served_pinned(pool, FY_MIB));
      close_pool(&source);
    }
    assert_true(successes > 16);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(refused_pinning_falls_back_with_one_warning),
      cmocka_unit_test(a_silent_pool_only_counts),
      cmocka_unit_test(the_log_hook_may_grow_the_pool),
      cmocka_unit_test(flags_bound_how_far_a_request_goes),
      cmocka_unit_test(a_strict_pool_names_size_limit_and_cause),
      cmocka_unit_test(absurd_sizes_are_errors),
      cmocka_unit_test(a_failing_source_is_asked_rarely_and_recovers),
      cmocka_unit_test(a_large_request_or_a_trim_ends_the_back_off),
      cmocka_unit_test(create_survives_each_failed_malloc),
      cmocka_unit_test(a_failed_malloc_costs_at_most_its_own_request),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
