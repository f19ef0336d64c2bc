// Send/recv channels as a plugin's callbacks, on the stand-in plugin.
#include "pjrt/standin_rig.h"

#define VECTORS "(s32[4], s32[4])"

static ferry_pjrt_execute_options with_channels(const ferry_channels_options *const *calls,
                                                size_t count) {
  return (ferry_pjrt_execute_options){.struct_size = sizeof(ferry_pjrt_execute_options),
                                      .channels = calls,
                                      .channels_count = count};
}

// Runs a program whose one call has channels from 1 and from 11.
static ferry_error *run_call(const char *program, const char *operands, const char *results,
                             ferry_buffer **out_result) {
  call_channels call;
  const ferry_channels_options *calls[] = {describe_call(&call, "sum", operands, results, 1)};
  ferry_pjrt_execute_options options = with_channels(calls, 1);
  return rig_run(rig_compile(program, 1), &FROM_HOST(VECTOR(1, 2, 3, 4)), 1, &options, out_result,
                 out_result != NULL);
}

static void rounds_follow_each_other_in_any_chunks_and_order(void **state) {
  (void)state;
  register_sum("sum");
  const char *program =
      ON_VECTOR SEND(2) SEND(1) RECEIVE(11) RECEIVE(12) SEND(1) SEND(2) RECEIVE(12) RECEIVE(11);
  for (size_t variant = 0; variant < 6; variant++) {
    plugin->chunk_bytes = variant / 2 * 3;
    plugin->receives_early = variant % 2;
    ferry_buffer *result;
    assert_ok(run_call(program, VECTORS, VECTORS, &result));
    rig_assert_vector(result, VECTOR(9, 13, 17, 21));
  }
  assert_int_equal(atomic_load(&sum_calls), 12);
}

static void a_call_may_only_send_or_only_receive(void **state) {
  (void)state;
  register_sum("sum");
  assert_ok(run_call(ON_VECTOR SEND(1) SEND(1) SEND(1), "s32[4]", "()", NULL));
  assert_int_equal(atomic_load(&sum_calls), 3);
  ferry_buffer *result;
  assert_ok(run_call(ON_VECTOR RECEIVE(11), "()", "s32[4]", &result));
  rig_assert_vector(result, VECTOR(1, 1, 1, 1));
}

static void an_empty_value_ends_its_receive(void **state) {
  (void)state;
  register_sum("sum");
  call_channels call;
  const ferry_channels_options *calls[] = {describe_call(&call, "sum", "s32[0]", "s32[0]", 1)};
  ferry_pjrt_execute_options options = with_channels(calls, 1);
  ferry_view empty = {NULL, FERRY_TYPE_S32, 1, (int64_t[]){0}, NULL};
  ferry_pjrt_argument argument = {.leaves = &empty, .leaf_count = 1};
  assert_ok(rig_run(rig_compile("tensor<0xi32>" SEND(1) RECEIVE(11), 1), &argument, 1, &options,
                    NULL, 0));
  assert_int_equal(atomic_load(&sum_calls), 1);
}

static void each_replica_has_its_own_channels_for_each_call(void **state) {
  (void)state;
  register_sum("sum");
  plugin->chunk_bytes = 1;
  call_channels first;
  call_channels second;
  const ferry_channels_options *calls[] = {describe_call(&first, "sum", VECTORS, "s32[4]", 5),
                                           describe_call(&second, "sum", "s32[4]", "s32[4]", 1)};
  ferry_pjrt_execute_options options = with_channels(calls, 2);
  ferry_pjrt_executable *program =
      rig_compile(ON_VECTOR SEND(5) SEND(1) RECEIVE(11) SEND(6) RECEIVE(15), 2);
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(10)), FROM_HOST(VECTOR(200))};
  ferry_buffer *results[2];
  assert_ok(rig_run(program, arguments, 2, &options, results, 2));
  rig_assert_vector(results[0], VECTOR(22, 2, 2, 2));
  rig_assert_vector(results[1], VECTOR(402, 2, 2, 2));
}

static ferry_error *give_up(void *context, ferry_call *call) {
  (void)context;
  (void)call;
  return ferry_error_create(FERRY_DATA_LOSS, "the disk is gone");
}

static void a_failed_function_fails_the_program_and_sends_no_bytes(void **state) {
  (void)state;
  ferry_function_options failing = {
      .struct_size = sizeof failing, .name = "sum", .callback = give_up};
  ferry_function *function;
  assert_ok(ferry_function_register(&failing, &function));
  for (int is_early = 0; is_early < 2; is_early++) {
    plugin->receives_early = is_early;
    assert_fails(run_call(ON_VECTOR SEND(1) RECEIVE(11), "s32[4]", "s32[4]", NULL), FERRY_DATA_LOSS,
                 "sum", "the disk is gone");
  }
  assert_fails(run_call(ON_VECTOR RECEIVE(11), "()", "s32[4]", NULL), FERRY_DATA_LOSS,
               "calling \"sum\"", "the disk is gone");
  assert_int_equal(atomic_load(&plugin->bytes_received), 0);
  ferry_function_unregister(function);

  register_sum("sum");
  assert_ok(run_call(ON_VECTOR SEND(1) RECEIVE(11), "s32[4]", "s32[4]", NULL));
}

static void a_wrong_size_function_or_channel_is_an_error(void **state) {
  (void)state;
  assert_fails(run_call(ON_VECTOR SEND(1), "s32[4]", "()", NULL), FERRY_NOT_FOUND, "sum");
  register_sum("sum");
  assert_fails(run_call(ON_VECTOR SEND(1), "s32[5]", "()", NULL), FERRY_INVALID_ARGUMENT,
               "sending on channel 1", "16", "20");
  assert_fails(run_call(ON_VECTOR RECEIVE(11), "()", "s32[5]", NULL), FERRY_INVALID_ARGUMENT,
               "receiving on channel 11", "16", "20");
  assert_fails(run_call(ON_VECTOR SEND(3), "s32[4]", "()", NULL), FERRY_INVALID_ARGUMENT,
               "a send has no callback");
  assert_int_equal(atomic_load(&sum_calls), 0);
}

static ferry_pjrt_execution *start_stalling(const char *program, int64_t timeout_ns) {
  call_channels call;
  const ferry_channels_options *calls[] = {describe_call(&call, "sum", VECTORS, "s32[4]", 1)};
  call.options.capacity_rounds = 1;
  ferry_pjrt_execute_options options = with_channels(calls, 1);
  options.channel_timeout_ns = timeout_ns;
  ferry_pjrt_execution *execution;
  assert_ok(ferry_pjrt_execution_start(rig_compile(program, 1), &FROM_HOST(VECTOR(1)), 1, &options,
                                       &execution));
  return execution;
}

static void a_stalled_send_or_receive_times_out(void **state) {
  (void)state;
  register_sum("sum");
  assert_fails(rig_finish(start_stalling(ON_VECTOR SEND(1) RECEIVE(11), 50000000), NULL, 0),
               FERRY_DEADLINE_EXCEEDED, "0.05 s", "channel 11", "send every operand");
  assert_fails(rig_finish(start_stalling(ON_VECTOR SEND(1) SEND(1), 50000000), NULL, 0),
               FERRY_DEADLINE_EXCEEDED, "channel 1.");
}

static ferry_error *interrupt(int xla_ordinal, int launch_id) {
  (void)xla_ordinal;
  (void)launch_id;
  ferry_xla_interrupt();
  return NULL;
}

static void an_interrupt_ends_a_receive(void **state) {
  (void)state;
  plugin->custom_call = interrupt;
  plugin->receives_early = true;
  ferry_pjrt_execution *execution =
      start_stalling(ON_VECTOR SEND(1) CUSTOM_CALL RECEIVE(11), FERRY_FOREVER);
  assert_fails(rig_finish(execution, NULL, 0), FERRY_CANCELLED, "interrupted");
}

static void an_interrupt_between_transfers_fails_none(void **state) {
  (void)state;
  register_sum("sum");
  plugin->custom_call = interrupt;
  assert_ok(run_call(ON_VECTOR CUSTOM_CALL SEND(1) RECEIVE(11), "s32[4]", "s32[4]", NULL));
  assert_int_equal(atomic_load(&sum_calls), 1);
}

static void an_interrupt_wakes_a_stalled_execution(void **state) {
  (void)state;
  ferry_pjrt_execution *execution = start_stalling(ON_VECTOR SEND(1) RECEIVE(11), FERRY_FOREVER);
  ferry_error *running;
  while ((running = ferry_pjrt_execution_wait(execution, 50000000, NULL)) != NULL) {
    ferry_error_destroy(running);
    ferry_xla_interrupt();
  }
  assert_fails(rig_finish(execution, NULL, 0), FERRY_CANCELLED, "interrupted");
}

static void wrong_options_are_refused(void **state) {
  (void)state;
  call_channels first;
  call_channels second;
  const ferry_channels_options *calls[] = {describe_call(&first, "sum", VECTORS, "()", 1),
                                           describe_call(&second, "sum", VECTORS, "()", 2)};
  ferry_pjrt_execute_options options = with_channels(calls, 2);
  ferry_pjrt_argument argument = FROM_HOST(VECTOR(1));
  assert_fails(rig_run(rig_compile(ON_VECTOR, 0), &argument, 1, &options, NULL, 0),
               FERRY_FAILED_PRECONDITION, "`replicas`");
  ferry_pjrt_executable *program = rig_compile(ON_VECTOR, 1);
  assert_fails(rig_run(program, &argument, 1, &options, NULL, 0), FERRY_INVALID_ARGUMENT,
               "two calls use channel 2");
  calls[1] = NULL;
  assert_fails(rig_run(program, &argument, 1, &options, NULL, 0), FERRY_INVALID_ARGUMENT,
               "channels 1", "null");
  options.channel_timeout_ns = -2;
  assert_fails(rig_run(program, &argument, 1, &options, NULL, 0), FERRY_INVALID_ARGUMENT, "-2 ns");
  options.channels = NULL;
  assert_fails(rig_run(program, &argument, 1, &options, NULL, 0), FERRY_INVALID_ARGUMENT,
               "list of channels is null");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      standin_test(rounds_follow_each_other_in_any_chunks_and_order),
      standin_test(a_call_may_only_send_or_only_receive),
      standin_test(an_empty_value_ends_its_receive),
      standin_test(each_replica_has_its_own_channels_for_each_call),
      standin_test(a_failed_function_fails_the_program_and_sends_no_bytes),
      standin_test(a_wrong_size_function_or_channel_is_an_error),
      standin_test(a_stalled_send_or_receive_times_out),
      standin_test(an_interrupt_ends_a_receive),
      standin_test(an_interrupt_between_transfers_fails_none),
      standin_test(an_interrupt_wakes_a_stalled_execution),
      standin_test(wrong_options_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
