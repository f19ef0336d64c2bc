// Every way that a wait can end, and how a failure reaches the rest of its run.
#include <signal.h>
#include <time.h>

#include "xla/rig.h"

#define MILLISECOND_NS INT64_C(1000000)

static frame *new_read(const char *feed) {
  return rig_read_frame(feed, rig_memory(NULL, 4));
}

static void timeouts_name_the_feed_and_the_likely_mistake(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("batches", "s32[]", 250 * MILLISECOND_NS);
  assert_fails(frame_call(new_read("batches")), FERRY_DEADLINE_EXCEEDED, "infeed \"batches\"",
               "0.25 s", "another thread");
  rig_put(in, 1);
  assert_ok(frame_call(new_read("batches")));

  ferry_outfeed *out = rig_outfeed("losses", "s32[]", 1, 0);
  frame *write = rig_write_frame("losses", rig_memory(&(int32_t){5}, 4));
  assert_ok(frame_call(write));
  assert_fails(frame_call(write), FERRY_DEADLINE_EXCEEDED, "outfeed \"losses\"", "capacity");
  assert_int_equal(rig_get(out), 5);
}

static void closing_ends_a_wait(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("batches", "s32[]", FERRY_FOREVER);
  rig_thread reader = rig_start_blocked_read(new_read("batches"), in);
  ferry_infeed_close(in, NULL);
  assert_fails(rig_join(reader), FERRY_OUT_OF_RANGE, "\"batches\"", "closed");
}

// This code could be taken for the handler's own timeout.
static void a_feeds_reason_reaches_even_try_read(void **state) {
  (void)state;
  ferry_error *reason = ferry_error_create(FERRY_DEADLINE_EXCEEDED, "the loader gave up");
  const int64_t timeouts_ns[] = {FERRY_FOREVER, 0, 1, 10000 * MILLISECOND_NS};
  for (size_t i = 0; i < sizeof timeouts_ns / sizeof *timeouts_ns; i++) {
    ferry_infeed_close(rig_infeed("batches", "()", timeouts_ns[i]), reason);
    frame *read = rig_feed_frame("ferry_infeed_try_read", "batches", "()");
    frame_add(&read->results, "pred[]", rig_memory(NULL, 1));
    assert_fails(frame_call(read), FERRY_DEADLINE_EXCEEDED, "the loader gave up");

    ferry_outfeed_close(rig_outfeed("losses", "s32[]", 1, timeouts_ns[i]), reason);
    assert_fails(frame_call(rig_write_frame("losses", rig_memory(NULL, 4))),
                 FERRY_DEADLINE_EXCEEDED, "the loader gave up");
  }
  ferry_infeed *in = rig_infeed("batches", "s32[]", 10000 * MILLISECOND_NS);
  rig_thread reader = rig_start_blocked_read(new_read("batches"), in);
  ferry_infeed_close(in, reason);
  assert_fails(rig_join(reader), FERRY_DEADLINE_EXCEEDED, "the loader gave up");
  ferry_error_destroy(reason);
}

static void a_waiting_handler_does_not_wake_periodically(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("batches", "s32[]", FERRY_FOREVER);
  rig_thread reader = rig_start_blocked_read(new_read("batches"), in);
  nanosleep(&(struct timespec){.tv_nsec = 350 * MILLISECOND_NS}, NULL);
  rig_put(in, 1);
  assert_ok(rig_join(reader));
  ferry_feed_stats stats = {.struct_size = sizeof stats};
  assert_ok(ferry_infeed_get_stats(in, &stats));
  assert_int_equal(stats.program_waits, 1);
}

// Fails a call of that run on another of XLA's devices.
static void fail_elsewhere(int64_t run_id) {
  frame *call = rig_frame("ferry_outfeed_write");
  call->xla_ordinal = RIG_XLA_ORDINAL + 1;
  call->run_id = run_id;
  assert_fails(frame_call(call), FERRY_INVALID_ARGUMENT, "\"feed\" is missing");
}

static void a_failure_ends_the_waits_of_its_run_only(void **state) {
  (void)state;
  ferry_infeed *first = rig_infeed("first", "s32[]", FERRY_FOREVER);
  ferry_infeed *second = rig_infeed("second", "s32[]", FERRY_FOREVER);
  frame *doomed = new_read("first");
  rig_thread same_run = rig_start_blocked_read(doomed, first);
  rig_thread other_run = rig_start_blocked_read(new_read("second"), second);
  fail_elsewhere(doomed->run_id);
  assert_fails(rig_join(same_run), FERRY_ABORTED, "same run", "\"feed\" is missing");
  rig_put(second, 1);
  assert_ok(rig_join(other_run));
}

static void a_failure_ends_a_wait_beside_it_on_its_own_device(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("in", "s32[]", FERRY_FOREVER);
  frame *doomed = new_read("in");
  frame *unknown = new_read("unknown");
  unknown->run_id = doomed->run_id;
  rig_thread reader = rig_start_blocked_read(doomed, in);
  assert_fails(frame_call(unknown), FERRY_NOT_FOUND, "unknown");
  assert_fails(rig_join(reader), FERRY_ABORTED, "unknown");
}

static void a_failure_stops_a_later_call_once(void **state) {
  (void)state;
  rig_put(rig_infeed("in", "s32[]", 0), 4);
  void *value = rig_memory(NULL, 4);
  frame *read = rig_read_frame("in", value);
  fail_elsewhere(read->run_id);
  assert_fails(frame_call(read), FERRY_ABORTED, "\"feed\" is missing");

  // Another call from a device that was stopped is a new run under the old ID.
  assert_ok(frame_call(read));
  rig_assert_memory(value, &(int32_t){4}, 4);
  fail_elsewhere(read->run_id);
  assert_fails(frame_call(read), FERRY_ABORTED, "\"feed\" is missing");
}

static void runs_without_an_id_do_not_stop_each_other(void **state) {
  (void)state;
  rig_put(rig_infeed("in", "s32[]", 0), 4);
  frame *read = new_read("in");
  read->run_id = 0;
  fail_elsewhere(0);
  assert_ok(frame_call(read));
}

static void on_signal(int number) {
  (void)number;
  ferry_xla_interrupt(); // NOLINT(bugprone-signal-handler): it is made for this.
}

static void a_signal_handler_can_interrupt_the_waits_in_progress(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("in", "s32[]", FERRY_FOREVER);
  assert_true(signal(SIGINT, on_signal) != SIG_ERR);
  rig_thread reader = rig_start_blocked_read(new_read("in"), in);
  assert_int_equal(raise(SIGINT), 0);
  assert_fails(rig_join(reader), FERRY_CANCELLED, "interrupted");

  reader = rig_start_blocked_read(new_read("in"), in);
  rig_put(in, 1);
  assert_ok(rig_join(reader));
}

static void an_interrupt_stops_a_program_whose_item_comes_first(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("in", "s32[]", FERRY_FOREVER);
  frame *read = new_read("in");
  rig_thread reader = rig_start_blocked_read(read, in);
  ferry_xla_interrupt();
  rig_put(in, 1);
  rig_put(in, 2);
  ferry_error *error = rig_join(reader);
  assert_fails(error ? error : frame_call(read), FERRY_CANCELLED, "interrupted");
}

static frame *read_with_status(const char *feed, void *value, void *status) {
  frame *read = rig_read_frame(feed, value);
  frame_set_integer(read, "status", 1);
  frame_add(&read->results, "u8[256]", status);
  return read;
}

static ferry_error *raise_statuses(const char *shape_text, void *statuses) {
  frame *call = rig_frame("ferry_raise");
  frame_add(&call->operands, "token[]", NULL);
  frame_add(&call->operands, shape_text, statuses);
  frame_add(&call->results, "token[]", NULL);
  return frame_call(call);
}

static void a_status_carries_a_failure_until_it_is_raised(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("batches", "s32[]", 0);
  char *statuses = rig_memory(NULL, 512);
  void *value = rig_memory(NULL, 4);
  rig_put(in, 8);
  assert_ok(frame_call(read_with_status("batches", value, statuses)));
  rig_assert_memory(value, &(int32_t){8}, 4);
  rig_assert_memory(statuses, (char[256]){0}, 256);
  assert_ok(raise_statuses("u8[256]", statuses));

  frame *failing = read_with_status("batches", value, statuses + 256);
  assert_ok(frame_call(failing));
  rig_assert_memory(value, &(int32_t){0}, 4);
  assert_fails(raise_statuses("u8[2,256]", statuses), FERRY_DEADLINE_EXCEEDED,
               "ferry_infeed_read on device 7", "infeed \"batches\"");
}

static void a_status_leaves_the_rest_of_the_run_going(void **state) {
  (void)state;
  frame *failing = read_with_status("unknown", rig_memory(NULL, 4), rig_memory(NULL, 256));
  failing->xla_ordinal = 1;
  assert_ok(ferry_xla_bind_device(rig.platform, 1, rig.device, 1));
  assert_ok(frame_call(failing));
  assert_ok(ferry_xla_bind_device(rig.platform, 1, NULL, 0));

  rig_put(rig_infeed("in", "s32[]", 0), 4);
  frame *read = new_read("in");
  read->run_id = failing->run_id;
  assert_ok(frame_call(read));
}

static void a_message_is_cut_between_characters(void **state) {
  (void)state;
  const char *start = "\5ferry_outfeed_write on device 7: this process has no outfeed named \"";
  frame *write = rig_write_frame("\xE2\x82\xAC", rig_memory(NULL, 4));
  void *status = rig_memory(NULL, 71);
  frame_set_integer(write, "status", 1);
  frame_add(&write->results, "u8[71]", status);
  assert_ok(frame_call(write));
  char expected[71] = {0};
  assert_int_equal(strlen(start), sizeof expected - 2);
  rig_assert_memory(status, memcpy(expected, start, sizeof expected - 2), sizeof expected);
}

static void a_status_needs_no_message_or_terminator(void **state) {
  (void)state;
  assert_fails(raise_statuses("u8[1]", rig_memory("\17", 1)), FERRY_DATA_LOSS, "ferry_raise");
  ferry_error *error = raise_statuses("u8[2,3]", rig_memory("\377ab\5cd", 6));
  assert_string_equal(ferry_error_message(error), "ferry_raise on device 7: ab");
  assert_fails(error, FERRY_UNKNOWN, "ab");
}

static void shutdown_ends_present_and_future_calls(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("in", "s32[]", FERRY_FOREVER);
  rig_thread reader = rig_start_blocked_read(new_read("in"), in);
  ferry_xla_shutdown();
  assert_fails(rig_join(reader), FERRY_CANCELLED, "shutting down");
  rig_put(in, 1);
  assert_fails(frame_call(new_read("in")), FERRY_CANCELLED, "shutting down");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(timeouts_name_the_feed_and_the_likely_mistake),
      rig_test(closing_ends_a_wait),
      rig_test(a_feeds_reason_reaches_even_try_read),
      rig_test(a_waiting_handler_does_not_wake_periodically),
      rig_test(a_failure_ends_the_waits_of_its_run_only),
      rig_test(a_failure_ends_a_wait_beside_it_on_its_own_device),
      rig_test(a_failure_stops_a_later_call_once),
      rig_test(runs_without_an_id_do_not_stop_each_other),
      rig_test(a_signal_handler_can_interrupt_the_waits_in_progress),
      rig_test(an_interrupt_stops_a_program_whose_item_comes_first),
      rig_test(a_status_carries_a_failure_until_it_is_raised),
      rig_test(a_status_leaves_the_rest_of_the_run_going),
      rig_test(a_message_is_cut_between_characters),
      rig_test(a_status_needs_no_message_or_terminator),
      rig_test(shutdown_ends_present_and_future_calls), // Last: it cannot be undone.
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
