// Long use must not make ferry grow, and an idle ferry must not run. The argument is the number of
// rounds in the soak.
#include <stdlib.h>

#include "base/fixtures.h"
#include "base/numbers.h"
#include "load/census.h"
#include "load/traffic.h"
#include "standin/standin.h"
#include "support/failing_malloc.h"

static size_t rounds = 600;

typedef struct footprint {
  size_t threads;
  size_t blocks;
  size_t pinned_bytes;
  size_t driver_objects;
  size_t resident_bytes;
} footprint;

static footprint measure(ferry_device *device, size_t round) {
  size_t threads = census_await_sleep("ferry-", 0).threads;
  ferry_pinned_stats pool = {.struct_size = sizeof pool};
  assert_ok(ferry_pinned_get_stats(ferry_device_manager(device), &pool));
  standin_usage usage = standin_open() ? standin_open()->usage() : (standin_usage){0};
  footprint now = {
      .threads = threads,
      .blocks = malloc_live_blocks(),
      .pinned_bytes = pool.reserved_bytes,
      .driver_objects = usage.streams + usage.events + usage.device_blocks,
      .resident_bytes = census_resident_bytes(),
  };
  print_message(
      "after %zu rounds: %zu threads, %zu heap blocks, %zu KiB pinned, %zu KiB resident\n", round,
      now.threads, now.blocks, now.pinned_bytes / FY_KIB, now.resident_bytes / FY_KIB);
  return now;
}

static void run_rounds(ferry_device *device, size_t count) {
  for (size_t round = 0; round < count; round++) {
    assert_ok(traffic_run(device, round));
  }
}

// The caches are as large as the most work that was ever in flight at once. A thread that is late
// to tidy up can raise that by a round or two; a leak adds something every third round at least.
static void memory_and_threads_stay_flat(void **state) {
  (void)state;
  ferry_device *device = traffic_open();
  run_rounds(device, rounds / 4);
  footprint early = measure(device, rounds / 4);
  run_rounds(device, rounds - rounds / 4);
  footprint late = measure(device, rounds);
  assert_in_range(late.threads, 1, early.threads + 4);
  assert_in_range(late.blocks, 1, early.blocks + 48);
  assert_in_range(late.pinned_bytes, 0, early.pinned_bytes + 12 * FY_MIB);
  assert_in_range(late.driver_objects, 0, early.driver_objects + 24);
#ifndef IS_SANITIZED // A sanitizer holds on to what is freed.
  assert_in_range(late.resident_bytes, 1, early.resident_bytes + 24 * FY_MIB);
#endif
  assert_ok(ferry_manager_destroy(ferry_device_manager(device)));
}

static void *wait_for_message(void *feed) {
  pthread_setname_np(pthread_self(), "ferry-reader");
  size_t index = 0;
  return ferry_outfeed_select((ferry_outfeed *[]){feed}, 1, FERRY_FOREVER, NULL, &index);
}

// A thread that polls would spoil every spell. One that is only finishing spoils the first.
static bool has_quiet_spell(void) {
  for (int spell = 0; spell < 10; spell++) {
    census before = census_await_sleep("ferry-", 0);
    usleep(300 * 1000);
    census after = census_take("ferry-");
    if (after.awake == 0 && after.switches == before.switches) {
      return true;
    }
  }
  return false;
}

static void an_idle_ferry_never_wakes(void **state) {
  (void)state;
  ferry_device *device = traffic_open();
  run_rounds(device, 3);
  ferry_outfeed *feed = NULL;
  assert_ok(ferry_outfeed_create(device, NULL, &feed));
  assert_true(census_await_sleep("ferry-", 0).threads > 0);
  pthread_t reader = start_thread(wait_for_message, feed);
  census_await_sleep("ferry-reader", 1);
  assert_true(has_quiet_spell());

  ferry_outfeed_close(feed, NULL);
  void *error = NULL;
  assert_int_equal(pthread_join(reader, &error), 0);
  assert_fails(error, FERRY_OUT_OF_RANGE, "closed");
  ferry_outfeed_release(feed);
  assert_ok(ferry_manager_destroy(ferry_device_manager(device)));
}

int main(int argc, char **argv) {
  rounds = argc > 1 ? strtoul(argv[1], NULL, 10) : rounds;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(memory_and_threads_stay_flat),
      cmocka_unit_test(an_idle_ferry_never_wakes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
