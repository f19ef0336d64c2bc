// Injected failures and lasting faults.
#include "standin/checks/fixture.h"

TEST(only_the_nth_call_fails_and_it_writes_nothing) {
  for (uint64_t n = 1; n <= 4; n++) {
    standin->reset();
    standin->fail_call(n, 0);
    for (uint64_t call = 1; call <= 3; call++) {
      int count = -1;
      assert_int_equal(gpu_device_count(&count), call == n ? GPU_UNKNOWN : 0);
      assert_int_equal(count, call == n ? -1 : 2);
    }
    assert_int_equal(standin->counters().injected_failures, n <= 3);
  }
}

TEST(a_failed_call_has_no_effect) {
  void *data = NULL;
  standin->fail_call(1, 0);
  assert_int_equal(gpu_allocate(&data, 1), GPU_OUT_OF_MEMORY);
  assert_null(data);
  standin->fail_call(1, GPU_INVALID_VALUE);
  assert_int_equal(gpu_event_record(the.event, the.first), GPU_INVALID_VALUE);
  assert_silent(gpu_event_query(the.event), STANDIN_EVENT_NOT_RECORDED);
}

TEST(a_failed_free_or_restore_still_takes_effect) {
  void *data;
  assert_succeeds(gpu_allocate(&data, 1));
  standin->fail_call(1, 0);
  assert_int_equal(gpu_free(data), GPU_UNKNOWN);
  assert_int_equal(standin->usage().device_blocks, 1);

  standin_capture_mode mode = STANDIN_CAPTURE_RELAXED;
  assert_succeeds(gpu_exchange_capture_mode(&mode));
  standin->fail_call(1, 0);
  assert_int_equal(gpu_exchange_capture_mode(&mode), GPU_UNKNOWN);
  assert_int_equal(mode, STANDIN_CAPTURE_GLOBAL);

  assert_succeeds(gpu_enter(1));
  standin->fail_call(hip_major() > 0 ? 1 : 2, 0);
  assert_int_equal(gpu_leave(), GPU_UNKNOWN);
  standin->check_restored();
  assert_nothing_caught();
}

TEST(a_fault_stops_a_copy_half_way_and_lasts) {
  void *data;
  int count;
  standin->fault(3, STANDIN_ILLEGAL_ADDRESS);
  assert_succeeds(upload(the.first));
  assert_succeeds(download(the.first));
  assert_int_equal(gpu_stream_synchronize(the.first), STANDIN_ILLEGAL_ADDRESS);
  assert_int_equal(gpu_stream_query(the.second), STANDIN_ILLEGAL_ADDRESS);
  assert_int_equal(gpu_allocate(&data, 1), STANDIN_ILLEGAL_ADDRESS);
  assert_succeeds(gpu_device_count(&count));

  standin->reset();
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_in_range(count_on_device(the.device, BYTES, SOURCE_BYTE), 1, BYTES - 1);
  assert_int_equal(count_on_host(the.result, BYTES, STANDIN_POISON), BYTES);
}

TEST(memory_can_be_freed_after_a_fault) {
  void *data;
  assert_succeeds(gpu_allocate(&data, 1));
  standin->stall(the.first);
  assert_succeeds(gpu_fill(data, 0, 1, the.first));
  standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
  assert_int_equal(gpu_free(data), STANDIN_ILLEGAL_ADDRESS);
  assert_int_equal(standin->usage().device_blocks, 1);
}

static int wait_for_first(void) {
  return gpu_stream_synchronize(the.first);
}

TEST(a_fault_ends_every_wait) {
  background tasks[2];
  standin->stall(the.first);
  start(&tasks[0], wait_for_first);
  start(&tasks[1], wait_for_first);
  standin->await_blocked(2);
  standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
  standin->reset();
  assert_int_equal(finish(&tasks[0]), STANDIN_ILLEGAL_ADDRESS);
  assert_int_equal(finish(&tasks[1]), STANDIN_ILLEGAL_ADDRESS);
}

TEST(a_deinitialized_driver_fails_every_call) {
  int count;
  standin->fault(2, STANDIN_DEINITIALIZED);
  assert_succeeds(gpu_device_count(&count));
  assert_int_equal(gpu_device_count(&count), STANDIN_DEINITIALIZED);
  assert_int_equal(upload(the.first), STANDIN_DEINITIALIZED);
}

int check_faults(void) {
  const struct CMUnitTest tests[] = {
      CHECK(only_the_nth_call_fails_and_it_writes_nothing),
      CHECK(a_failed_call_has_no_effect),
      CHECK(a_failed_free_or_restore_still_takes_effect),
      CHECK(a_fault_stops_a_copy_half_way_and_lasts),
      CHECK(memory_can_be_freed_after_a_fault),
      CHECK(a_fault_ends_every_wait),
      CHECK(a_deinitialized_driver_fails_every_call),
  };
  return cmocka_run_group_tests_name("faults", tests, NULL, NULL);
}
