// Hardware queues, priorities and copy engines.
#include <stdlib.h>

#include "standin/checks/fixture.h"

static int upload_and_wait_on_second(void) {
  int status = upload(the.second);
  return status != 0 ? status : gpu_stream_synchronize(the.second);
}

TEST(streams_can_share_one_queue) {
  SET(hardware_queues, 1);
  assert_blocks(upload_and_wait_on_second);
  assert_int_equal(count_on_device(the.device, BYTES, SOURCE_BYTE), BYTES);
}

TEST(the_vendors_variable_sets_the_number_of_queues) {
  const char *variable = hip_major() > 0 ? "GPU_MAX_HW_QUEUES" : "CUDA_DEVICE_MAX_CONNECTIONS";
  assert_succeeds(setenv(variable, "3", true));
  standin->reset();
  assert_succeeds(unsetenv(variable));
  assert_int_equal(standin->settings().hardware_queues, 3);
}

// Queues a little work, and polls for longer than the late schedule puts it off.
static bool gets_through(void *stream, size_t offset) {
  assert_succeeds(gpu_fill(the.device + offset, 0, 1, stream));
  int status = GPU_NOT_READY;
  for (int i = 0; status != 0 && i < 200; i++) {
    status = gpu_stream_query(stream);
  }
  return status == 0;
}

TEST(streams_take_turns_at_the_queues) {
  void *later[8];
  SET(hardware_queues, 4);
  standin->stall(the.first);
  for (size_t i = 0; i < 8; i++) {
    later[i] = standin->stream_create(0);
    assert_int_equal(gets_through(later[i], i), (2 + i) % 4 != 0);
  }
  standin->resume(the.first);
  for (size_t i = 0; i < 8; i++) {
    standin->stream_destroy(later[i]);
  }
}

TEST(on_hip_each_priority_has_its_own_queues) {
  int least;
  int greatest;
  int priority;
  void *low;
  assert_succeeds(gpu_priority_range(&least, &greatest));
  assert_int_equal(least, hip_major() > 0);
  assert_true(greatest < 0);
  assert_succeeds(gpu_stream_create_with_priority(&low, least + 1));
  assert_succeeds(gpu_stream_priority(low, &priority));
  assert_int_equal(priority, least);

  SET(hardware_queues, 1);
  standin->stall(the.first);
  assert_int_equal(gets_through(low, 0), hip_major() > 0);
  standin->resume(the.first);
  standin->synchronize(low);
  assert_succeeds(gpu_stream_destroy(low));
}

static uint64_t bytes_ahead_of_last_copy(void) {
  standin_entry last;
  assert_int_equal(standin->read_log(&last, 1), 1);
  return last.bytes_ahead;
}

TEST(a_copy_knows_what_was_ahead_of_it_in_its_direction) {
  assert_succeeds(gpu_copy(the.result, the.device, 1000, the.first));
  assert_succeeds(gpu_copy(the.device + 2000, the.source, 30, the.first));
  assert_int_equal(bytes_ahead_of_last_copy(), 0);
  assert_succeeds(gpu_copy(the.result + 1000, the.device, 8, the.second));
  assert_int_equal(bytes_ahead_of_last_copy(), 1000);
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_succeeds(gpu_copy(the.result, the.device, 1, the.first));
  assert_int_equal(bytes_ahead_of_last_copy(), 8);

  assert_int_equal(standin->peak_backlog_bytes(0, STANDIN_DEVICE_TO_HOST), 1008);
  assert_int_equal(standin->peak_backlog_bytes(0, STANDIN_HOST_TO_DEVICE), 30);
  assert_int_equal(standin->peak_backlog_bytes(1, STANDIN_DEVICE_TO_HOST), 0);
  standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
  standin->reset();
  assert_int_equal(standin->peak_backlog_bytes(0, STANDIN_DEVICE_TO_HOST), 0);
}

static int upload_last_byte(void) {
  int status = gpu_copy(the.device + BYTES - 1, the.source, 1, the.second);
  return status != 0 ? status : gpu_stream_synchronize(the.second);
}

TEST(an_engine_serves_in_order_the_copies_that_can_run) {
  SET(copy_engines, true);
  standin->stall(the.first);
  assert_succeeds(gpu_copy(the.device, the.source, 1000, the.first));
  assert_succeeds(upload_last_byte());
  assert_int_equal(count_on_device(the.device, 1000, SOURCE_BYTE), 0);
  standin->resume(the.first);
  assert_succeeds(upload_last_byte());
  assert_int_equal(count_on_device(the.device, 1000, SOURCE_BYTE), 1000);
}

TEST(a_held_copy_holds_up_its_stream_and_its_engine) {
  SET(hold_copies_from, 1000);
  assert_succeeds(gpu_copy(the.device, the.source, 1000, the.first));
  assert_false(gets_through(the.first, 2000));
  assert_succeeds(upload_last_byte());

  SET(copy_engines, true);
  assert_succeeds(gpu_copy(the.result, the.device + 3000, 1, the.second));
  assert_succeeds(gpu_stream_synchronize(the.second));
  background task;
  start(&task, upload_last_byte);
  standin->await_blocked(1);
  SET(hold_copies_from, 0);
  assert_succeeds(finish(&task));
}

int check_hardware(void) {
  const struct CMUnitTest tests[] = {
      CHECK(streams_can_share_one_queue),
      CHECK(the_vendors_variable_sets_the_number_of_queues),
      CHECK(streams_take_turns_at_the_queues),
      CHECK(on_hip_each_priority_has_its_own_queues),
      CHECK(a_copy_knows_what_was_ahead_of_it_in_its_direction),
      CHECK(an_engine_serves_in_order_the_copies_that_can_run),
      CHECK(a_held_copy_holds_up_its_stream_and_its_engine),
  };
  return cmocka_run_group_tests_name("hardware", tests, NULL, NULL);
}
