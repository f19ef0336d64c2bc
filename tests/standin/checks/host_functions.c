// Host functions, and the watchdog.
#include <semaphore.h>
#include <stdio.h>

#include "standin/checks/fixture.h"

typedef struct visit {
  gpu_callback callback;
  sem_t happened;
  pthread_t thread;
  int status;
  size_t bytes_arrived;
} visit;

static void note_visit(gpu_callback *callback, int status) {
  visit *self = (visit *)callback;
  self->thread = pthread_self();
  self->status = status;
  self->bytes_arrived = count_on_host(the.result, BYTES, SOURCE_BYTE);
  sem_post(&self->happened);
}

static void queue_visit(visit *self, void *stream, void (*function)(gpu_callback *, int)) {
  self->callback.function = function;
  assert_succeeds(sem_init(&self->happened, 0, 0));
  assert_succeeds(gpu_add_callback(stream, &self->callback));
}

TEST(a_host_function_runs_behind_its_copies_without_being_asked) {
  static visit one;
  assert_succeeds(upload(the.first));
  assert_succeeds(download(the.first));
  queue_visit(&one, the.first, note_visit);
  assert_succeeds(sem_wait(&one.happened));
  assert_int_equal(one.bytes_arrived, BYTES);
  assert_succeeds(one.status);
  assert_succeeds(upload(the.second));
}

TEST(all_streams_share_one_foreign_thread) {
  visit one;
  visit other;
  queue_visit(&one, the.first, note_visit);
  queue_visit(&other, the.second, note_visit);
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_succeeds(gpu_stream_synchronize(the.second));
  assert_true(pthread_equal(one.thread, other.thread));
  assert_false(pthread_equal(one.thread, pthread_self()));
}

TEST(a_host_function_can_run_before_its_call_returns) {
  visit one;
  SET(schedule, STANDIN_EAGER);
  queue_visit(&one, the.first, note_visit);
  assert_succeeds(sem_trywait(&one.happened));
}

TEST(a_host_function_behind_a_stall_runs_after_it) {
  static visit one;
  standin->stall(the.first);
  queue_visit(&one, the.first, note_visit);
  for (int i = 0; i < 200; i++) {
    assert_int_equal(gpu_stream_query(the.first), GPU_NOT_READY);
  }
  assert_int_equal(sem_trywait(&one.happened), -1);
  standin->resume(the.first);
  assert_succeeds(sem_wait(&one.happened));
}

TEST(a_callback_outlives_a_fault_which_only_cuda_tells_it_of) {
  static visit one;
  standin->stall(the.first);
  queue_visit(&one, the.first, note_visit);
  standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
  assert_succeeds(sem_wait(&one.happened));
  assert_int_equal(one.status, hip_major() > 0 ? 0 : STANDIN_ILLEGAL_ADDRESS);
}

static void call_driver(gpu_callback *callback, int status) {
  (void)status;
  ((visit *)callback)->status = gpu_stream_query(the.second);
}

TEST(a_host_function_must_not_call_the_driver) {
  visit one;
  queue_visit(&one, the.first, call_driver);
  assert_silent(gpu_stream_synchronize(the.first), STANDIN_CALL_FROM_HOST_FUNCTION);
  assert_int_not_equal(one.status, 0);
}

static sem_t entered;

static void wait_for_test(gpu_callback *callback, int status) {
  (void)status;
  sem_post(&entered);
  sem_wait(&((visit *)callback)->happened);
}

TEST(a_host_function_that_waits_deadlocks_an_allocation) {
  visit one;
  void *data;
  SET(watchdog_ms, 50);
  assert_succeeds(sem_init(&entered, 0, 0));
  queue_visit(&one, the.first, wait_for_test);
  assert_succeeds(sem_wait(&entered));
  assert_int_equal(gpu_allocate(&data, 1), GPU_LAUNCH_TIMEOUT);
  assert_caught(STANDIN_DEADLOCK);

  standin->reset();
  assert_succeeds(sem_post(&one.happened));
  assert_silent(gpu_stream_synchronize(the.first), STANDIN_HOST_FUNCTION_WAITED);
}

TEST(the_watchdog_names_the_chain_of_waits) {
  SET(watchdog_ms, 20);
  standin->stall(the.first);
  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(gpu_stream_wait(the.second, the.event));
  assert_int_equal(gpu_stream_synchronize(the.second), GPU_LAUNCH_TIMEOUT);

  char chain[128];
  (void)snprintf(chain, sizeof chain, "%p, which waits for stream %p, which waits for a stalled",
                 the.second, the.first);
  standin_violation found;
  assert_int_equal(standin->take_violations(&found, 1), 1);
  assert_int_equal(found.misuse, STANDIN_DEADLOCK);
  assert_non_null(strstr(found.message, chain));
}

int check_host_functions(void) {
  const struct CMUnitTest tests[] = {
      CHECK(a_host_function_runs_behind_its_copies_without_being_asked),
      CHECK(all_streams_share_one_foreign_thread),
      CHECK(a_host_function_can_run_before_its_call_returns),
      CHECK(a_host_function_behind_a_stall_runs_after_it),
      CHECK(a_callback_outlives_a_fault_which_only_cuda_tells_it_of),
      CHECK(a_host_function_must_not_call_the_driver),
      CHECK(a_host_function_that_waits_deadlocks_an_allocation),
      CHECK(the_watchdog_names_the_chain_of_waits),
  };
  return cmocka_run_group_tests_name("host_functions", tests, NULL, NULL);
}
