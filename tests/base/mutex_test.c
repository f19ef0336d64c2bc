#include <sched.h>

#include "base/clock.h"
#include "base/fixtures.h"
#include "base/mutex.h"

enum {
  ROUNDS = 50000
};

typedef struct counter {
  fy_mutex mutex;
  int value;
} counter;

static void *count(void *context) {
  counter *shared = context;
  for (int round = 0; round < ROUNDS; round++) {
    fy_lock(&shared->mutex);
    int value = shared->value;
    if (round % 1000 == 0) {
      sched_yield(); // Makes the others outlast their spin and sleep.
    }
    shared->value = value + 1;
    fy_unlock(&shared->mutex);
  }
  return NULL;
}

static void a_zeroed_mutex_excludes(void **state) {
  (void)state;
  counter shared = {0};
  run_threads(6, count, &shared);
  assert_int_equal(shared.value, 6 * ROUNDS);
  assert_int_equal(shared.mutex.state, FY_MUTEX_FREE);
}

static void unlocking_wakes_a_thread_that_gave_up_spinning(void **state) {
  (void)state;
  counter shared = {.mutex = FY_MUTEX_INIT};
  fy_lock(&shared.mutex);
  pthread_t thread = start_thread(count, &shared);
  while (shared.mutex.state != FY_MUTEX_CONTENDED) {
    sched_yield();
  }
  assert_int_equal(shared.value, 0);
  fy_unlock(&shared.mutex);
  join_thread(thread);
  assert_int_equal(shared.value, ROUNDS);
}

static void a_futex_wait_ends_on_another_value_or_at_its_deadline(void **state) {
  (void)state;
  atomic_uint word = 1;
  fy_futex_wait(&word, 0, FY_NEVER);
  int64_t deadline_ns = fy_now_ns() + FY_SECOND_NS / 500;
  fy_futex_wait(&word, 1, deadline_ns);
  assert_true(fy_now_ns() >= deadline_ns);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_zeroed_mutex_excludes),
      cmocka_unit_test(unlocking_wakes_a_thread_that_gave_up_spinning),
      cmocka_unit_test(a_futex_wait_ends_on_another_value_or_at_its_deadline),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
