#include "base/parallel.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/numa.h"
#include "base/numbers.h"
#include "base/worker.h"
#include "support/check.h"

enum {
  MAX_PARTS = 40
};

typedef struct tally {
  pthread_t caller;
  int runs[MAX_PARTS];
  atomic_int helped;
} tally;

static void count_run(void *context, size_t part) {
  tally *counts = context;
  counts->runs[part]++;
  counts->helped += !pthread_equal(pthread_self(), counts->caller);
}

// Returns how many parts helpers ran, or -1 unless each part ran exactly once.
static int run_job(size_t parts) {
  tally counts = {.caller = pthread_self()};
  fy_parallel_run(parts, count_run, &counts);
  for (size_t part = 0; part < MAX_PARTS; part++) {
    if (counts.runs[part] != (part < parts)) {
      return -1;
    }
  }
  return counts.helped;
}

// It must come first, since helpers never end. No address space holds a stack of this size.
static void the_caller_does_the_work_if_threads_cannot_start(void **state) {
  (void)state;
  pthread_attr_t usual;
  pthread_attr_t impossible;
  assert_int_equal(pthread_getattr_default_np(&usual), 0);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, SIZE_MAX / 4 + 1);
  assert_int_equal(pthread_setattr_default_np(&impossible), 0);
  fy_parallel_set_threads(4);
  int helped = run_job(MAX_PARTS);
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&usual);
  pthread_attr_destroy(&impossible);
  assert_int_equal(helped, 0);
}

static void meet(void *barrier, size_t part) {
  (void)part;
  pthread_barrier_wait(barrier);
}

// Ends only if `threads` parts run at once.
static void run_meeting(unsigned threads, void (*run)(void *barrier, size_t part)) {
  pthread_barrier_t barrier;
  assert_int_equal(pthread_barrier_init(&barrier, NULL, threads), 0);
  fy_parallel_set_threads(threads);
  fy_parallel_run(threads, run, &barrier);
  pthread_barrier_destroy(&barrier);
}

static atomic_int unhelped_jobs;

static void call_while_all_are_busy(void *barrier, size_t part) {
  meet(barrier, part);
  unhelped_jobs += run_job(MAX_PARTS) == 0;
  meet(barrier, part);
}

static void a_second_caller_does_not_wait_for_the_first(void **state) {
  (void)state;
  fy_parallel_prefer_node(0);
  run_meeting(4, call_while_all_are_busy);
  assert_int_equal(unhelped_jobs, 4);
}

static void one_thread_means_no_help(void **state) {
  (void)state;
  run_meeting(2, meet);
  fy_parallel_set_threads(1);
  assert_int_equal(run_job(MAX_PARTS), 0);
}

static void *run_many_jobs(void *failures) {
  for (size_t round = 0; round < 2000; round++) {
    *(atomic_int *)failures += run_job(round % MAX_PARTS) < 0;
  }
  return NULL;
}

static void every_part_runs_once_among_racing_callers(void **state) {
  (void)state;
  atomic_int failures = 0;
  pthread_t callers[3];
  fy_parallel_set_threads(3);
  for (size_t i = 0; i < FY_COUNT_OF(callers); i++) {
    assert_ok(fy_thread_start("caller", run_many_jobs, &failures, &callers[i]));
  }
  for (size_t i = 0; i < FY_COUNT_OF(callers); i++) {
    pthread_join(callers[i], NULL);
  }
  assert_int_equal(failures, 0);
}

static void a_forked_child_works_alone(void **state) {
  (void)state;
  run_meeting(2, meet);
  pid_t child = fork();
  if (child == 0) {
    fy_parallel_set_threads(8);
    _exit(run_job(MAX_PARTS) != 0);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

static size_t threads_given(const char *setting) {
  setenv("FERRY_THREADS", setting, 1);
  fy_parallel_set_threads(0);
  return fy_parallel_threads();
}

static void the_environment_sets_the_thread_count(void **state) {
  (void)state;
  assert_int_equal(threads_given("1"), 1);
  assert_int_equal(threads_given("11"), 11);
  assert_int_equal(threads_given("99999999999999999999"), 64);
  const char *const ignored[] = {"", "0", "-3", "11x", "many"};
  for (size_t i = 0; i < FY_COUNT_OF(ignored); i++) {
    assert_int_equal(threads_given(ignored[i]), fy_min(fy_usable_cpus(), 8));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_caller_does_the_work_if_threads_cannot_start),
      cmocka_unit_test(a_second_caller_does_not_wait_for_the_first),
      cmocka_unit_test(one_thread_means_no_help),
      cmocka_unit_test(every_part_runs_once_among_racing_callers),
      cmocka_unit_test(a_forked_child_works_alone),
      cmocka_unit_test(the_environment_sets_the_thread_count),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
