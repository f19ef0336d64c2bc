// How events sleep, lock and keep time, and what they need of their streams.
#include "standin/checks/fixture.h"

TEST(on_cuda_a_pending_event_owes_nothing_to_its_streams_later_use) {
  if (hip_major() > 0) {
    skip();
  }
  void *borrowed = standin->stream_create(0);
  assert_succeeds(upload(borrowed));
  assert_succeeds(gpu_event_record(the.event, borrowed));
  standin->stall(borrowed);
  standin->begin_capture(borrowed, STANDIN_CAPTURE_RELAXED);
  assert_int_equal(gpu_event_query(the.event), GPU_NOT_READY);
  assert_succeeds(gpu_stream_wait(the.first, the.event));
  assert_succeeds(gpu_event_synchronize(the.event));
  assert_true(standin->end_capture(borrowed));
  standin->resume(borrowed);
  standin->stream_destroy(borrowed);
  assert_succeeds(gpu_event_query(the.event));
}

static bool spins(unsigned flags) {
  void *event;
  standin->clear_counters();
  assert_succeeds(gpu_event_create_with_flags(&event, flags));
  assert_succeeds(gpu_event_record(event, the.first));
  assert_succeeds(gpu_event_synchronize(event));
  assert_succeeds(gpu_event_destroy(event));
  return standin->counters().spinning_waits == 1;
}

TEST(on_hip_an_event_sleeps_only_if_that_is_its_sole_flag) {
  assert_true(spins(0));
  assert_false(spins(GPU_BLOCKING_SYNC));
  assert_int_equal(spins(GPU_BLOCKING_SYNC | GPU_DISABLE_TIMING), hip_major() > 0);
}

static int wait_on_host(void) {
  return gpu_event_synchronize(the.event);
}

static int wait_on_second(void) {
  return gpu_stream_wait(the.second, the.event);
}

TEST(on_hip_a_streams_wait_blocks_behind_the_hosts) {
  background host;
  background other;
  standin->stall(the.first);
  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(wait_on_second());
  start(&host, wait_on_host);
  standin->await_blocked(1);
  start(&other, wait_on_second);
  if (hip_major() > 0) {
    standin->await_blocked(2);
    standin->resume(the.first);
    assert_succeeds(finish(&other));
  } else {
    assert_succeeds(finish(&other));
    standin->resume(the.first);
  }
  assert_succeeds(finish(&host));
  assert_int_equal(standin->counters().locked_waits, hip_major() > 0);
}

TEST(timed_events_tell_the_time_between_their_records) {
  void *begin;
  void *end;
  float elapsed_ms = -1;
  assert_succeeds(gpu_event_create_with_flags(&begin, 0));
  assert_succeeds(gpu_event_create_with_flags(&end, 0));
  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(gpu_event_record(begin, the.first));
  assert_refused(gpu_event_elapsed_ms(&elapsed_ms, begin, end), STANDIN_BAD_ARGUMENT);
  assert_succeeds(upload(the.first));
  assert_succeeds(gpu_event_record(end, the.first));
  assert_int_equal(gpu_event_elapsed_ms(&elapsed_ms, begin, end), GPU_NOT_READY);
  assert_succeeds(gpu_event_synchronize(end));
  assert_succeeds(gpu_event_elapsed_ms(&elapsed_ms, begin, end));
  assert_true(elapsed_ms >= 0);
  assert_refused(gpu_event_elapsed_ms(&elapsed_ms, the.event, end), STANDIN_BAD_ARGUMENT);
  assert_succeeds(gpu_event_destroy(begin));
  assert_succeeds(gpu_event_destroy(end));
}

int check_events(void) {
  const struct CMUnitTest tests[] = {
      CHECK(on_cuda_a_pending_event_owes_nothing_to_its_streams_later_use),
      CHECK(on_hip_an_event_sleeps_only_if_that_is_its_sole_flag),
      CHECK(on_hip_a_streams_wait_blocks_behind_the_hosts),
      CHECK(timed_events_tell_the_time_between_their_records),
  };
  return cmocka_run_group_tests_name("events", tests, NULL, NULL);
}
