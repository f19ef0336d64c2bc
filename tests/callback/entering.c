// A thread that enters a stream for its calls.
#include "callback/calls.h"

static void enter(void) {
  assert_ok(ferry_stream_enter(rig.device, rig.stream));
}

static void leave(void) {
  ferry_stream_leave(rig.device, rig.stream);
}

static void fill(ferry_stream *stream, ferry_buffer *buffer, char letter) {
  assert_ok(ferry_stream_fill(rig.device, stream, data_of(buffer), (uint8_t)letter, 3));
}

static void entered_calls_only_do_their_own_work(void **state) {
  (void)state;
  ferry_buffer *buffer = compacted("u8[3]");
  enter();
  rig_count_from_here();
  fill(rig.stream, buffer, 'a');
  fill(rig.stream, buffer, 'b');
  assert_counted_on_this_thread(calls, 2);
  leave();
  assert_bytes(data_of(buffer), "bbb", 3);
}

static void entries_nest_and_the_last_to_leave_restores_the_thread(void **state) {
  (void)state;
  ferry_buffer *buffer = compacted("u8[3]");
  ferry_stream *other = NULL;
  assert_ok(ferry_stream_create(rig.device, &other));
  if (rig.standin != NULL) {
    rig.standin->set_current(STANDIN_FOREIGN_CONTEXT);
  }
  enter();
  assert_ok(ferry_stream_enter(rig.device, other));
  enter();
  fill(other, buffer, 'a');
  leave();
  ferry_stream_leave(rig.device, other);
  ferry_stream_destroy(rig.device, other);
  rig_count_from_here();
  fill(rig.stream, buffer, 'b');
  assert_counted_on_this_thread(calls, 1);
  leave();
  if (rig.standin != NULL) {
    rig.standin->check_restored();
    rig.standin->set_current(STANDIN_NO_CONTEXT);
  }
  assert_bytes(data_of(buffer), "bbb", 3);
}

static void a_stream_that_cannot_be_used_is_not_entered(void **state) {
  (void)state;
  rig_need_standin();
  ferry_stream *elsewhere = rig.standin->stream_create(1);
  assert_fails(ferry_stream_enter(rig.device, elsewhere), FERRY_INVALID_ARGUMENT,
               "belongs to device 1");
  rig.standin->check_restored();
  rig.standin->stream_destroy(elsewhere);

  // The handle may come back as a stream of the other device.
  ferry_stream *stream = rig.standin->stream_create(0);
  assert_ok(ferry_stream_enter(rig.device, stream));
  ferry_stream_leave(rig.device, stream);
  rig.standin->begin_capture(stream, STANDIN_CAPTURE_GLOBAL);
  assert_fails(ferry_stream_enter(rig.device, stream), FERRY_FAILED_PRECONDITION, "captured");
  assert_true(rig.standin->end_capture(stream));
  rig.standin->stream_destroy(stream);
  assert_ptr_equal(rig.standin->stream_create(1), stream);
  assert_fails(ferry_stream_enter(rig.device, stream), FERRY_INVALID_ARGUMENT,
               "belongs to device 1");
  rig.standin->stream_destroy(stream);
}

static ferry_error *echo_on_another_device(void *scratch, ferry_call *call) {
  rig.standin->set_current(1);
  enter();
  fill(rig.stream, scratch, 'c');
  leave();
  return echo(NULL, call);
}

static void a_function_may_change_the_device_and_enter_for_itself(void **state) {
  (void)state;
  rig_need_standin();
  ferry_buffer *scratch = compacted("u8[3]");
  add_callback("f", echo_on_another_device, scratch);
  program self = program_for(FERRY_CALL_HOST, compacted("u8[3]"), compacted("u8[3]"));
  poke(self.operands, "abc", 3);
  rig.standin->set_current(0);
  enter();
  assert_ok(run(&self));
  leave();
  rig.standin->check_restored();
  rig.standin->set_current(STANDIN_NO_CONTEXT);
  assert_bytes(data_of(self.results), "abc", 3);
  assert_bytes(data_of(scratch), "ccc", 3);
}

DEFINE_GROUP(entering, CALL_TEST(entered_calls_only_do_their_own_work),
             CALL_TEST(entries_nest_and_the_last_to_leave_restores_the_thread),
             CALL_TEST(a_stream_that_cannot_be_used_is_not_entered),
             CALL_TEST(a_function_may_change_the_device_and_enter_for_itself));
