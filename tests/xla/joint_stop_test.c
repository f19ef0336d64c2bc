// How the devices of a run stop together.
#include <sched.h>
#include <time.h>

#include "xla/pair.h"

enum {
  LEADER,
  LAGGARD,
};

static int setup(void **state) {
  pair_setup(state, 3);
  begin_run();
  return 0;
}

#define joint_test(function) cmocka_unit_test_setup_teardown(function, setup, pair_teardown)

static void *integer(int32_t value) {
  return rig_memory(&value, sizeof value);
}

static frame *stop_point(int device, int64_t point) {
  frame *call = on(device, rig_frame("ferry_stop_point"));
  frame_set_integer(call, "point", point);
  return call;
}

static void *call_on_thread(void *call) {
  return frame_call(call);
}

static rig_thread start(frame *call) {
  rig_thread started;
  assert_int_equal(pthread_create(&started.thread, NULL, call_on_thread, call), 0);
  return started;
}

// Gives the leader's outcome, which must also be the laggard's.
static ferry_error *stop_both(int64_t point) {
  rig_thread leader = start(stop_point(LEADER, point));
  ferry_error *second = frame_call(stop_point(LAGGARD, point));
  ferry_error *first = rig_join(leader);
  assert_int_equal(ferry_error_code(first), ferry_error_code(second));
  assert_string_equal(ferry_error_message(first), ferry_error_message(second));
  ferry_error_destroy(second);
  return first;
}

static void fail_on_laggard(void) {
  rig_infeed("empty", "s32[]", 0);
  void *item = integer(-1);
  assert_ok(frame_call(on(LAGGARD, rig_read_frame("empty", item))));
  rig_assert_memory(item, &(int32_t){0}, 4);
}

static bool is_running(int device) {
  bool flag;
  void *memory = rig_memory(NULL, 1);
  frame *call = on(device, rig_frame("ferry_is_running"));
  frame_add(&call->results, "pred[]", memory);
  assert_ok(frame_call(call));
  rig_read(&flag, memory, 1);
  return flag;
}

static int32_t choose(int device, int32_t value) {
  void *memory = integer(-1);
  frame *call = on(device, rig_frame("ferry_choose"));
  frame_set_integer(call, "point", 2);
  frame_add(&call->operands, "s32[]", integer(value));
  frame_add(&call->results, "s32[]", memory);
  assert_ok(frame_call(call));
  rig_read(&value, memory, sizeof value);
  return value;
}

static uint64_t written(ferry_outfeed *feed) {
  ferry_feed_stats stats = {.struct_size = sizeof stats};
  assert_ok(ferry_outfeed_get_stats(feed, &stats));
  return stats.written;
}

static void a_calm_run_goes_its_own_ways(void **state) {
  (void)state;
  assert_int_equal(choose(LEADER, 300), 300);
  assert_int_equal(choose(LAGGARD, 5), 5);
  assert_ok(frame_call(stop_point(LEADER, 1)));
  assert_true(is_running(LEADER));
  assert_ok(stop_both(0));
}

static void a_failure_is_put_off_and_is_every_devices(void **state) {
  (void)state;
  ferry_outfeed *out = rig_outfeed("out", "s32[]", 4, 0);
  ferry_infeed *in = rig_infeed("in", "s32[]", 0);
  rig_put(in, 9);
  fail_on_laggard();
  for (int device = LEADER; device <= LAGGARD; device++) {
    void *item = integer(-1);
    assert_ok(frame_call(on(device, rig_read_frame("in", item))));
    rig_assert_memory(item, &(int32_t){0}, 4);
    assert_ok(frame_call(on(device, rig_write_frame("out", item))));
    assert_false(is_running(device));
  }
  assert_fails(stop_both(0), FERRY_DEADLINE_EXCEEDED, "ferry_infeed_read on device 8", "\"empty\"");
  assert_int_equal(written(out), 0);

  // The item is still there, and the run's ID can be used again.
  begin_on(LEADER);
  begin_on(LAGGARD);
  void *item = integer(-1);
  assert_ok(frame_call(on(LEADER, rig_read_frame("in", item))));
  rig_assert_memory(item, &(int32_t){9}, 4);
  assert_ok(stop_both(0));
}

static void a_failure_ends_another_devices_wait(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("in", "s32[]", FERRY_FOREVER);
  rig_thread reader = rig_start_blocked_read(on(LEADER, rig_read_frame("in", integer(-1))), in);
  fail_on_laggard();
  assert_ok(rig_join(reader));
  assert_fails(stop_both(0), FERRY_DEADLINE_EXCEEDED, "\"empty\"");
}

static void a_device_that_has_come_to_the_end_fails_too(void **state) {
  (void)state;
  rig_thread leader = start(stop_point(LEADER, 0));
  sched_yield();
  fail_on_laggard();
  assert_fails(frame_call(stop_point(LAGGARD, 0)), FERRY_DEADLINE_EXCEEDED, "\"empty\"");
  assert_fails(rig_join(leader), FERRY_DEADLINE_EXCEEDED, "\"empty\"");
}

static void a_laggard_catches_up_before_both_fail(void **state) {
  (void)state;
  for (int step = 0; step < 3; step++) {
    assert_ok(frame_call(stop_point(LEADER, 1)));
  }
  fail_on_laggard();
  for (int step = 0; step < 3; step++) {
    assert_ok(frame_call(stop_point(LAGGARD, 1)));
  }
  assert_fails(stop_both(1), FERRY_DEADLINE_EXCEEDED, "\"empty\"");
}

static void a_laggard_repeats_the_leaders_choices(void **state) {
  (void)state;
  const int32_t choices[] = {1, 0, 300};
  for (size_t i = 0; i < 3; i++) {
    assert_int_equal(choose(LEADER, choices[i]), choices[i]);
  }
  fail_on_laggard();
  assert_int_equal(choose(LEADER, 7), 0);
  for (size_t i = 0; i < 3; i++) {
    assert_int_equal(choose(LAGGARD, 7), choices[i]);
  }
  assert_int_equal(choose(LAGGARD, 7), 0);
  assert_fails(stop_both(0), FERRY_DEADLINE_EXCEEDED, "\"empty\"");
}

static frame *meeting_write(int device) {
  frame *call = on(device, rig_write_frame("out", integer(5)));
  frame_set_integer(call, "meets", 1);
  return call;
}

static void a_call_that_meets_the_others_learns_of_their_failure(void **state) {
  (void)state;
  ferry_outfeed *out = rig_outfeed("out", "s32[]", 4, 0);
  rig_thread leader = start(meeting_write(LEADER));
  assert_ok(frame_call(meeting_write(LAGGARD)));
  assert_ok(rig_join(leader));
  leader = start(meeting_write(LEADER));
  sched_yield();
  fail_on_laggard();
  assert_ok(rig_join(leader));
  assert_fails(stop_both(0), FERRY_DEADLINE_EXCEEDED, "\"empty\"");
  assert_int_equal(written(out), 2);
}

static void a_mismatched_buffer_fails_at_once_and_holds_nobody_up(void **state) {
  (void)state;
  rig_thread leader = start(stop_point(LEADER, 0));
  assert_fails(frame_call(on(LAGGARD, rig_feed_frame("ferry_infeed_read", "in", "s32[]"))),
               FERRY_INVALID_ARGUMENT, "0 results");
  assert_fails(rig_join(leader), FERRY_INVALID_ARGUMENT, "0 results");
}

static void a_run_without_an_id_fails_at_once(void **state) {
  (void)state;
  pair.run_id = 0;
  rig_infeed("empty", "s32[]", 0);
  assert_fails(frame_call(on(LAGGARD, rig_read_frame("empty", integer(0)))),
               FERRY_DEADLINE_EXCEEDED, "\"empty\"");
  assert_true(is_running(LEADER));
  assert_int_equal(choose(LEADER, 3), 3);
  assert_ok(frame_call(stop_point(LEADER, 0)));
}

// The two runs wait side by side, since that takes seconds.
static void a_wait_gives_up_on_a_device_only_if_that_is_in_no_call(void **state) {
  (void)state;
  if (rig.standin != NULL) {
    skip(); // The wait is the same on every platform.
  }
  ferry_infeed *in = rig_infeed("in", "s32[]", FERRY_FOREVER);
  rig_thread reader = rig_start_blocked_read(on(LAGGARD, rig_read_frame("in", integer(0))), in);
  rig_thread leader = start(stop_point(LEADER, 0));
  frame *last = stop_point(LAGGARD, 0);
  nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);

  begin_run();
  assert_ok(frame_call(stop_point(LEADER, 0)));

  ferry_infeed_close(in, NULL);
  assert_ok(rig_join(reader));
  assert_fails(frame_call(last), FERRY_OUT_OF_RANGE, "closed");
  assert_fails(rig_join(leader), FERRY_OUT_OF_RANGE, "closed");
}

// Each would take seconds otherwise. The runs outnumber the records that are kept.
static void the_cpu_does_not_wait_for_a_device_that_has_not_begun(void **state) {
  (void)state;
  if (rig.standin != NULL) {
    skip(); // A GPU's handlers run ahead of its collectives, so it has to wait.
  }
  frame *call = stop_point(LEADER, 0);
  for (int64_t count = 1; count <= 200; count++) {
    call->run_id = -count;
    assert_ok(frame_call(call));
  }
  // The run that began before them is still known.
  rig_thread leader = start(stop_point(LEADER, 0));
  fail_on_laggard();
  assert_fails(frame_call(stop_point(LAGGARD, 0)), FERRY_DEADLINE_EXCEEDED, "\"empty\"");
  assert_fails(rig_join(leader), FERRY_DEADLINE_EXCEEDED, "\"empty\"");
}

static void the_attributes_are_checked(void **state) {
  (void)state;
  frame *call = on(LEADER, rig_read_frame("in", integer(0)));
  frame_set_integer(call, "version", 2);
  assert_fails(frame_call(call), FERRY_INVALID_ARGUMENT, "\"devices\"", "needs version 3");
  frame_set_integer(on(LEADER, call), "devices", -1);
  assert_fails(frame_call(call), FERRY_INVALID_ARGUMENT, "\"devices\" is -1");
  frame_set_integer(call, "devices", 0);
  frame_set_integer(call, "meets", 1);
  assert_fails(frame_call(call), FERRY_INVALID_ARGUMENT, "\"meets\" needs \"devices\"");
  assert_fails(frame_call(rig_frame("ferry_stop_point")), FERRY_INVALID_ARGUMENT,
               "\"devices\" is missing");
  assert_fails(frame_call(on(LEADER, rig_frame("ferry_choose"))), FERRY_INVALID_ARGUMENT,
               "\"point\" is missing");
  assert_fails(frame_call(stop_point(LEADER, INT64_MAX)), FERRY_INVALID_ARGUMENT, "\"point\" is");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      joint_test(a_calm_run_goes_its_own_ways),
      joint_test(a_failure_is_put_off_and_is_every_devices),
      joint_test(a_failure_ends_another_devices_wait),
      joint_test(a_device_that_has_come_to_the_end_fails_too),
      joint_test(a_laggard_catches_up_before_both_fail),
      joint_test(a_laggard_repeats_the_leaders_choices),
      joint_test(a_call_that_meets_the_others_learns_of_their_failure),
      joint_test(a_mismatched_buffer_fails_at_once_and_holds_nobody_up),
      joint_test(a_run_without_an_id_fails_at_once),
      joint_test(a_wait_gives_up_on_a_device_only_if_that_is_in_no_call),
      joint_test(the_cpu_does_not_wait_for_a_device_that_has_not_begun),
      joint_test(the_attributes_are_checked),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
