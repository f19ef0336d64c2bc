#include <sched.h>
#include <semaphore.h>

#include "base/fixtures.h"
#include "pinned/fake_source.h"

enum {
  THREADS = 4
};

typedef struct crowd {
  fake_source source;
  size_t bytes;
  atomic_uint arrivals;
  atomic_uint faults;
  sem_t source_entered;
  sem_t source_may_return;
} crowd;

// Counts an error as a fault, and then returns null.
static ferry_block *acquire_or_count(crowd *shared, size_t bytes) {
  ferry_block *block = NULL;
  ferry_error *error = fy_pool_acquire(shared->source.pool, bytes, ANY_MEANS, &block);
  if (error != NULL) {
    shared->faults++;
    ferry_error_destroy(error);
  }
  return block;
}

// The mark is written and read with no synchronisation but the pool's.
static void check_and_release(crowd *shared, ferry_block *block, unsigned char mark) {
  const unsigned char *data = ferry_block_data(block);
  if (block == NULL) {
    return;
  }
  ferry_block *retained = fy_pool_retain_at(shared->source.pool, data);
  ferry_block_release(block);
  if (retained != block || data[0] != mark || data[ferry_block_size(retained) - 1] != mark) {
    shared->faults++;
  }
  ferry_block_release(retained);
}

static void *churn(void *context) {
  crowd *shared = context;
  unsigned char mark = (unsigned char)++shared->arrivals;
  uint64_t seed = mark;
  ferry_block *held[16] = {0};
  for (int round = 0; round < 10000; round++) {
    ferry_block **slot = &held[random_below(&seed, FY_COUNT_OF(held))];
    check_and_release(shared, *slot, mark);
    *slot = acquire_or_count(shared, random_size(&seed, 16));
    if (*slot != NULL) {
      memset(ferry_block_data(*slot), mark, ferry_block_size(*slot));
    }
    if (round % 100 == 0) {
      fy_pool_trim(shared->source.pool);
    }
  }
  for (size_t i = 0; i < FY_COUNT_OF(held); i++) {
    check_and_release(shared, held[i], mark);
  }
  return NULL;
}

static void threads_never_share_a_block_or_pass_the_limit(void **state) {
  (void)state;
  crowd shared = {.source.is_accessible = true};
  open_pool(&shared.source, (fy_pool_options){.limit_bytes = 256 * FY_KIB,
                                              .slab_bytes = 16 * FY_KIB,
                                              .fallback = FY_FALLBACK_SILENT,
                                              .poisons_idle = true});
  run_threads(THREADS, churn, &shared);
  assert_int_equal(shared.faults, 0);
  assert_int_equal(stats_of(shared.source.pool).acquisitions, THREADS * 10000);
  close_pool(&shared.source);
}

static void *acquire_once(void *context) {
  crowd *shared = context;
  shared->arrivals++;
  ferry_block_release(acquire_or_count(shared, shared->bytes));
  return NULL;
}

static void wait_for_all_threads(void *context) {
  const crowd *shared = context;
  while (shared->arrivals < THREADS) {
    sched_yield();
  }
}

static void threads_that_miss_together_share_the_one_slab_allowed(void **state) {
  (void)state;
  for (int round = 0; round < 50; round++) {
    crowd shared = {.source = {.on_call = wait_for_all_threads, .on_call_context = &shared},
                    .bytes = FY_MIB / THREADS};
    open_pool(&shared.source, (fy_pool_options){.limit_bytes = FY_MIB, .slab_bytes = FY_MIB});
    run_threads(THREADS, acquire_once, &shared);
    assert_int_equal(shared.faults, 0);
    assert_int_equal(shared.source.requests, 1);
    close_pool(&shared.source);
  }
}

static void stall(void *context) {
  crowd *shared = context;
  sem_post(&shared->source_entered);
  sem_wait(&shared->source_may_return);
}

static void idle_blocks_are_served_while_the_source_is_stalled(void **state) {
  (void)state;
  crowd shared = {.source.on_call_context = &shared, .bytes = 2 * FY_MIB};
  sem_init(&shared.source_entered, 0, 0);
  sem_init(&shared.source_may_return, 0, 0);
  fy_pool *pool =
      open_pool(&shared.source, (fy_pool_options){.limit_bytes = 3 * FY_MIB, .slab_bytes = FY_MIB});
  ferry_block *held = acquire(pool, 64);
  assert_ok(fy_pool_reserve(pool, FY_MIB));

  shared.source.on_call = stall;
  pthread_t grower = start_thread(acquire_once, &shared);
  // The grower gives the idle slab back, and then asks for a larger one.
  for (int call = 0; call < 2; call++) {
    sem_wait(&shared.source_entered);
    assert_true(is_served_pinned(pool, 1000));
    assert_ok(fy_pool_reserve(pool, 1000));
    sem_post(&shared.source_may_return);
  }
  join_thread(grower);
  shared.source.on_call = NULL;
  assert_int_equal(shared.faults, 0);
  ferry_block_release(held);
  close_pool(&shared.source);
}

static void *release_block(void *block) {
  ferry_block_release(block);
  return NULL;
}

static void the_pool_may_be_destroyed_as_soon_as_its_last_block_is_back(void **state) {
  (void)state;
  for (size_t round = 0; round < 200; round++) {
    fake_source source = {0};
    fy_pool *pool = open_pool(
        &source, (fy_pool_options){.limit_bytes = round % 2 * 64, .fallback = FY_FALLBACK_SILENT});
    pthread_t releaser = start_thread(release_block, acquire(pool, 64));
    while (fy_pool_blocks_in_use(pool) > 0) {
      sched_yield();
    }
    close_pool(&source);
    join_thread(releaser);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(threads_never_share_a_block_or_pass_the_limit),
      cmocka_unit_test(threads_that_miss_together_share_the_one_slab_allowed),
      cmocka_unit_test(idle_blocks_are_served_while_the_source_is_stalled),
      cmocka_unit_test(the_pool_may_be_destroyed_as_soon_as_its_last_block_is_back),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
