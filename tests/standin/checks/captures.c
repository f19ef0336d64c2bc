// What may and may not be done while somebody else captures a stream.
#include "standin/checks/fixture.h"

static standin_capture_mode wanted_mode;

static int begin_capture(void) {
  standin->begin_capture(the.first, wanted_mode);
  return 0;
}

static void capture_on_another_thread(standin_capture_mode mode) {
  background task;
  wanted_mode = mode;
  start(&task, begin_capture);
  assert_succeeds(finish(&task));
}

static void assert_capture_ends(int status, bool ruined) {
  assert_int_equal(status != 0, ruined);
  assert_int_equal(standin->end_capture(the.first), !ruined);
  if (ruined) {
    assert_caught(STANDIN_CAPTURE_RUINED);
  }
  assert_nothing_caught();
}

static int allocate_and_free(void) {
  void *data;
  int status = gpu_allocate_pinned(&data, 1);
  return status != 0 ? status : gpu_free_pinned(data);
}

TEST(work_on_a_capturing_stream_is_not_run) {
  bool capturing;
  standin->begin_capture(the.first, STANDIN_CAPTURE_THREAD_LOCAL);
  assert_succeeds(gpu_stream_is_capturing(the.first, &capturing));
  assert_true(capturing);
  assert_silent(upload(the.first), STANDIN_QUEUED_IN_CAPTURE);
  assert_true(standin->end_capture(the.first));

  assert_succeeds(gpu_stream_is_capturing(the.first, &capturing));
  assert_false(capturing);
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(count_on_device(the.device, BYTES, STANDIN_DIRT), BYTES);
}

TEST(asking_after_captured_work_ruins_any_capture) {
  capture_on_another_thread(STANDIN_CAPTURE_RELAXED);
  assert_capture_ends(gpu_stream_query(the.first), true);
  capture_on_another_thread(STANDIN_CAPTURE_RELAXED);
  assert_capture_ends(gpu_stream_synchronize(the.first), true);
  capture_on_another_thread(STANDIN_CAPTURE_RELAXED);
  assert_silent(gpu_event_record(the.event, the.first), STANDIN_QUEUED_IN_CAPTURE);
  assert_capture_ends(gpu_event_query(the.event), true);

  capture_on_another_thread(STANDIN_CAPTURE_RELAXED);
  assert_int_not_equal(gpu_device_synchronize(), 0);
  assert_caught(STANDIN_CAPTURE_RUINED, STANDIN_FORBIDDEN_CALL);
  assert_false(standin->end_capture(the.first));
}

TEST(unsafe_calls_ruin_a_global_capture_on_any_thread) {
  capture_on_another_thread(STANDIN_CAPTURE_GLOBAL);
  assert_capture_ends(allocate_and_free(), true);
  capture_on_another_thread(STANDIN_CAPTURE_GLOBAL);
  assert_capture_ends(gpu_stream_synchronize(the.second), true);

  assert_succeeds(gpu_event_record(the.event, the.second));
  assert_succeeds(gpu_event_synchronize(the.event));
  capture_on_another_thread(STANDIN_CAPTURE_GLOBAL);
  assert_capture_ends(gpu_event_query(the.event), hip_major() == 0 || hip_major() >= 7);
}

TEST(a_local_capture_binds_only_its_own_thread) {
  capture_on_another_thread(STANDIN_CAPTURE_THREAD_LOCAL);
  assert_capture_ends(allocate_and_free(), false);
  standin->begin_capture(the.first, STANDIN_CAPTURE_THREAD_LOCAL);
  assert_capture_ends(allocate_and_free(), true);
}

TEST(a_relaxed_thread_may_make_unsafe_calls) {
  standin_capture_mode mode = STANDIN_CAPTURE_RELAXED;
  capture_on_another_thread(STANDIN_CAPTURE_GLOBAL);
  assert_succeeds(gpu_exchange_capture_mode(&mode));
  assert_succeeds(gpu_stream_synchronize(the.second));
  assert_capture_ends(allocate_and_free(), false);
  assert_succeeds(gpu_exchange_capture_mode(&mode));
}

TEST(older_hip_takes_an_earlier_event_for_a_captured_one) {
  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(gpu_event_synchronize(the.event));
  capture_on_another_thread(STANDIN_CAPTURE_THREAD_LOCAL);
  assert_capture_ends(gpu_event_query(the.event), hip_major() == 6);
  capture_on_another_thread(STANDIN_CAPTURE_THREAD_LOCAL);
  assert_capture_ends(gpu_stream_wait(the.second, the.event), hip_major() == 5 || hip_major() == 6);
}

TEST(on_hip_a_synchronous_copy_ruins_any_capture) {
  capture_on_another_thread(STANDIN_CAPTURE_RELAXED);
  assert_int_not_equal(gpu_copy_synchronously(the.device, the.source, 1), 0);
  assert_int_equal(standin->end_capture(the.first), hip_major() == 0);
  assert_int_equal(standin->take_violations(NULL, 0), hip_major() == 0 ? 1 : 2);
}

int check_captures(void) {
  const struct CMUnitTest tests[] = {
      CHECK(work_on_a_capturing_stream_is_not_run),
      CHECK(asking_after_captured_work_ruins_any_capture),
      CHECK(unsafe_calls_ruin_a_global_capture_on_any_thread),
      CHECK(a_local_capture_binds_only_its_own_thread),
      CHECK(a_relaxed_thread_may_make_unsafe_calls),
      CHECK(older_hip_takes_an_earlier_event_for_a_captured_one),
      CHECK(on_hip_a_synchronous_copy_ruins_any_capture),
  };
  return cmocka_run_group_tests_name("captures", tests, NULL, NULL);
}
