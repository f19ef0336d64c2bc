// Streams, events and the thread's current device, and the calls that are never allowed.
#include "standin/checks/fixture.h"

TEST(an_event_that_was_never_recorded_seems_complete) {
  assert_silent(gpu_event_query(the.event), STANDIN_EVENT_NOT_RECORDED);
  assert_silent(gpu_event_synchronize(the.event), STANDIN_EVENT_NOT_RECORDED);
  assert_silent(gpu_stream_wait(the.first, the.event), STANDIN_EVENT_NOT_RECORDED);
}

TEST(a_queued_wait_keeps_the_record_it_saw) {
  assert_succeeds(upload(the.first));
  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(gpu_stream_wait(the.second, the.event));
  standin->stall(the.first);
  assert_succeeds(gpu_event_record(the.event, the.first));
  if (hip_major() > 0) {
    assert_caught(STANDIN_EVENT_STILL_PENDING);
  }
  assert_succeeds(gpu_event_destroy(the.event));
  assert_succeeds(gpu_stream_synchronize(the.second));
  assert_int_equal(count_on_device(the.device, BYTES, SOURCE_BYTE), BYTES);
  standin->resume(the.first);
  assert_succeeds(gpu_event_create(&the.event));
}

TEST(on_hip_an_event_needs_its_stream) {
  void *borrowed = standin->stream_create(0);
  assert_succeeds(gpu_event_record(the.event, borrowed));
  standin->stream_destroy(borrowed);
  assert_ptr_equal(standin->stream_create(0), borrowed);
  assert_succeeds(gpu_event_query(the.event));
  assert_int_equal(standin->take_violations(NULL, 0), hip_major() >= 6);
  assert_succeeds(gpu_event_synchronize(the.event));
  if (hip_major() > 0) {
    assert_caught(STANDIN_EVENT_OUTLIVED_STREAM);
  }
  standin->stream_destroy(borrowed);
}

TEST(dead_handles_are_caught_until_they_are_issued_again) {
  void *stream = the.first;
  void *event = the.event;
  assert_succeeds(gpu_stream_destroy(stream));
  assert_succeeds(gpu_event_destroy(event));
  assert_refused(upload(stream), STANDIN_DEAD_HANDLE);
  assert_refused(gpu_stream_destroy(stream), STANDIN_DEAD_HANDLE);
  assert_refused(gpu_event_record(event, the.second), STANDIN_DEAD_HANDLE);
  assert_refused(gpu_event_destroy(event), STANDIN_DEAD_HANDLE);
  assert_refused(gpu_stream_query(&stream), STANDIN_DEAD_HANDLE);

  assert_succeeds(gpu_stream_create(&the.first, GPU_NON_BLOCKING));
  assert_succeeds(gpu_event_create(&the.event));
  assert_ptr_equal(the.first, stream);
  assert_ptr_equal(the.event, event);
}

TEST(a_borrowed_or_busy_stream_must_not_be_destroyed) {
  void *borrowed = standin->stream_create(0);
  assert_refused(gpu_stream_destroy(borrowed), STANDIN_DESTROYED_BORROWED);
  standin->stream_destroy(borrowed);

  assert_succeeds(upload(the.first));
  assert_silent(gpu_stream_destroy(the.first), STANDIN_DESTROYED_BUSY);
  assert_succeeds(gpu_stream_create(&the.first, GPU_NON_BLOCKING));
}

TEST(work_belongs_on_its_own_device) {
  void *stream = standin->stream_create(1);
  void *memory = standin->device_allocate(1, 1);
  assert_silent(gpu_copy(memory, the.source, 1, stream), STANDIN_WRONG_CONTEXT);
  standin->synchronize(stream);
  assert_silent(gpu_copy(memory, the.source, 1, the.first), STANDIN_WRONG_CONTEXT);
  standin->synchronize(the.first);

  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(gpu_enter(1));
  assert_succeeds(gpu_stream_wait(stream, the.event));
  assert_succeeds(gpu_copy(memory, the.device, 1, stream));
  assert_refused(gpu_event_record(the.event, stream), STANDIN_WRONG_CONTEXT);
  assert_succeeds(gpu_leave());
  standin->stream_destroy(stream);
  standin->release(memory);
}

TEST(the_device_and_capture_mode_must_be_restored) {
  assert_succeeds(gpu_enter(1));
  standin->check_restored();
  assert_caught(STANDIN_NOT_RESTORED);
  assert_succeeds(gpu_leave());

  standin_capture_mode mode = STANDIN_CAPTURE_RELAXED;
  assert_succeeds(gpu_exchange_capture_mode(&mode));
  assert_int_equal(mode, STANDIN_CAPTURE_GLOBAL);
  standin->check_restored();
  assert_caught(STANDIN_NOT_RESTORED);
  assert_succeeds(gpu_exchange_capture_mode(&mode));
}

static int relax(void) {
  return gpu_exchange_capture_mode(&(standin_capture_mode){STANDIN_CAPTURE_RELAXED});
}

TEST(a_thread_is_checked_as_it_ends) {
  background task;
  start(&task, relax);
  assert_silent(finish(&task), STANDIN_NOT_RESTORED);
}

TEST(the_default_streams_are_caught) {
  for (uintptr_t handle = 0; handle <= 2; handle++) {
    assert_refused(upload((void *)handle), STANDIN_DEFAULT_STREAM);
    assert_refused(gpu_stream_synchronize((void *)handle), STANDIN_DEFAULT_STREAM);
  }
  void *blocking;
  assert_silent(gpu_stream_create(&blocking, 0), STANDIN_DEFAULT_STREAM);
  assert_succeeds(gpu_stream_destroy(blocking));
}

TEST(forbidden_calls_are_caught) {
  assert_refused(gpu_copy_synchronously(the.device, the.source, 1), STANDIN_FORBIDDEN_CALL);
  assert_refused(gpu_device_synchronize(), STANDIN_FORBIDDEN_CALL);
  assert_refused(gpu_write_value(the.first, the.device), STANDIN_FORBIDDEN_CALL);
  assert_refused(gpu_reset(), STANDIN_RESET);
}

TEST(bad_arguments_are_caught) {
  void *stream;
  assert_refused(gpu_stream_create(&stream, 8), STANDIN_BAD_ARGUMENT);
  assert_refused(gpu_stream_create(NULL, GPU_NON_BLOCKING), STANDIN_BAD_ARGUMENT);
  assert_refused(gpu_event_create(NULL), STANDIN_BAD_ARGUMENT);
  assert_refused(gpu_allocate(NULL, 1), STANDIN_BAD_ARGUMENT);
}

TEST(leaks_are_caught) {
  standin->check_leaks();
  assert_caught(STANDIN_LEAK);
}

int check_handles(void) {
  const struct CMUnitTest tests[] = {
      CHECK(an_event_that_was_never_recorded_seems_complete),
      CHECK(a_queued_wait_keeps_the_record_it_saw),
      CHECK(on_hip_an_event_needs_its_stream),
      CHECK(dead_handles_are_caught_until_they_are_issued_again),
      CHECK(a_borrowed_or_busy_stream_must_not_be_destroyed),
      CHECK(work_belongs_on_its_own_device),
      CHECK(the_device_and_capture_mode_must_be_restored),
      CHECK(a_thread_is_checked_as_it_ends),
      CHECK(the_default_streams_are_caught),
      CHECK(forbidden_calls_are_caught),
      CHECK(bad_arguments_are_caught),
      CHECK(leaks_are_caught),
  };
  return cmocka_run_group_tests_name("handles", tests, NULL, NULL);
}
