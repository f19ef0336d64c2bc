// The front end hears of a call that may leave other devices in a collective, and of no other. The
// rig's device stands for both of a run's two.
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "ferry/xla_runs.h"
#include "xla/rig.h"

static atomic_int count;
static char latest[1024];
static ferry_xla_sequence *sequence;
static int64_t run_id;

static void note(void *context, const char *message) {
  (void)context;
  (void)snprintf(latest, sizeof latest, "%s", message);
  atomic_fetch_add(&count, 1);
}

static void launch(void) {
  run_id = rig_frame("ferry_stop_point")->run_id;
  ferry_xla_sequence_begin_launch(sequence);
  ferry_xla_sequence_end_launch(sequence, 1);
}

static int setup(void **state) {
  rig_setup(state);
  assert_ok(ferry_xla_bind_device(rig.platform, RIG_XLA_ORDINAL + 1, rig.device, RIG_ID + 1));
  ferry_xla_sequence_options options = {.struct_size = sizeof options,
                                        .devices = (ferry_device *[]){rig.device, rig.device},
                                        .device_count = 2,
                                        .infeeds = (const char *[]){"in", NULL}};
  assert_ok(ferry_xla_sequence_create(&options, &sequence));
  launch();
  atomic_store(&count, 0);
  ferry_xla_set_abort_warning_hook(note, NULL, FERRY_FOREVER);
  return 0;
}

static int teardown(void **state) {
  ferry_xla_set_abort_warning_hook(NULL, NULL, 0);
  ferry_xla_sequence_destroy(sequence);
  assert_ok(ferry_xla_bind_device(rig.platform, RIG_XLA_ORDINAL + 1, NULL, 0));
  return rig_teardown(state);
}

#define warning_test(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

static frame *on(int device, frame *call, const char *attribute, int64_t value) {
  call->xla_ordinal = RIG_XLA_ORDINAL + device;
  call->run_id = run_id;
  frame_set_integer(call, "version", 4);
  frame_set_integer(call, attribute, value);
  return call;
}

static frame *read_on(int device, const char *attribute, int64_t value) {
  return on(device, rig_read_frame("in", rig_memory(NULL, 4)), attribute, value);
}

static void assert_warned(int expected, const char *part) {
  assert_int_equal(atomic_load(&count), expected);
  assert_non_null(strstr(latest, "XLA can abort"));
  assert_non_null(strstr(latest, part));
}

static void each_cause_of_an_awaited_calls_failure_is_told_once(void **state) {
  (void)state;
  ferry_infeed *feed = rig_infeed("in", "s32[]", 0);
  assert_fails(frame_call(read_on(0, "awaited", 0)), FERRY_DEADLINE_EXCEEDED, "");
  assert_int_equal(atomic_load(&count), 0);
  launch();
  assert_fails(frame_call(read_on(1, "awaited", 1)), FERRY_DEADLINE_EXCEEDED, "");
  assert_fails(frame_call(read_on(0, "awaited", 1)), FERRY_ABORTED, "");
  launch();
  assert_fails(frame_call(read_on(0, "awaited", 1)), FERRY_DEADLINE_EXCEEDED, "");
  assert_warned(1, "on device 8: infeed \"in\" stayed empty");
  launch();
  ferry_infeed_close(feed, NULL);
  assert_fails(frame_call(read_on(0, "awaited", 1)), FERRY_OUT_OF_RANGE, "");
  assert_warned(2, "closed");
}

static void the_attribute_needs_its_version(void **state) {
  (void)state;
  frame *read = read_on(0, "awaited", 1);
  frame_set_integer(read, "version", 3);
  assert_fails(frame_call(read), FERRY_INVALID_ARGUMENT, "\"awaited\"", "needs version 4");
}

static ferry_error *finish_on(int device) {
  return frame_call(on(device, rig_frame("ferry_stop_point"), "devices", 2));
}

static void a_failure_that_is_put_off_is_told_only_if_a_device_has_missed_it(void **state) {
  (void)state;
  rig_infeed("in", "s32[]", 0);
  assert_ok(frame_call(read_on(0, "devices", 2)));
  assert_fails(finish_on(0), FERRY_DEADLINE_EXCEEDED, "");
  assert_ok(frame_call(read_on(1, "devices", 2)));
  assert_fails(finish_on(1), FERRY_DEADLINE_EXCEEDED, "");
  assert_int_equal(atomic_load(&count), 0);
  launch();
  assert_ok(finish_on(0));
  assert_ok(frame_call(read_on(1, "devices", 2)));
  assert_fails(finish_on(1), FERRY_DEADLINE_EXCEEDED, "");
  assert_warned(1, "stayed empty");
}

static void sleep_for_ms(long ms) {
  nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}

static void a_wait_is_told_once_the_other_device_has_gone_on(void **state) {
  (void)state;
  ferry_infeed *feed = rig_infeed("in", "s32[]", FERRY_FOREVER);
  rig_thread first = rig_start_blocked_read(read_on(0, "awaited", 1), feed);
  rig_thread second = rig_start_blocked_read(read_on(1, "awaited", 1), feed);
  sleep_for_ms(100);
  ferry_xla_set_abort_warning_hook(note, NULL, 500000000);
  sleep_for_ms(1200);
  assert_int_equal(atomic_load(&count), 0);
  rig_put(feed, 1);
  while (atomic_load(&count) == 0) {
    sleep_for_ms(10);
  }
  rig_put(feed, 2);
  assert_ok(rig_join(first));
  assert_ok(rig_join(second));
  assert_warned(1, "stayed empty for the last");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      warning_test(each_cause_of_an_awaited_calls_failure_is_told_once),
      warning_test(the_attribute_needs_its_version),
      warning_test(a_failure_that_is_put_off_is_told_only_if_a_device_has_missed_it),
      warning_test(a_wait_is_told_once_the_other_device_has_gone_on),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
