// Send/recv channels. Operands are on channels 10 and 20, and results on 2 and 1.
#include "callback/calls.h"

static ferry_channels *channels;

static ferry_error *create(const char *operands, const char *results,
                           ferry_channels_options options) {
  ferry_call_site_options site = {.struct_size = sizeof site,
                                  .function = "f",
                                  .operand_shape = rig_shape(operands),
                                  .result_shape = rig_shape(results)};
  options.struct_size = sizeof options;
  options.site = options.site ? options.site : &site;
  return ferry_channels_create(rig.device, &options, &channels);
}

static void open_channels(const char *operands, const char *results, uint64_t capacity) {
  assert_ok(create(operands, results,
                   (ferry_channels_options){.operand_ids = (int64_t[]){10, 20},
                                            .result_ids = (int64_t[]){2, 1},
                                            .capacity_rounds = capacity}));
}

static int teardown(void **state) {
  ferry_channels_destroy(channels);
  channels = NULL;
  return calls_teardown(state);
}

typedef struct inbox {
  char bytes[64];
  size_t count;
  size_t chunks;
  size_t completions;
  ferry_code code;
} inbox;

static ferry_error *take_chunk(void *context, const void *chunk, size_t bytes) {
  inbox *self = context;
  memcpy(self->bytes + self->count, chunk, bytes);
  self->count += bytes;
  self->chunks++;
  return NULL;
}

static void note_end(void *context, const ferry_error *error) {
  inbox *self = context;
  self->completions++;
  self->code = ferry_error_code(error);
}

static ferry_receiver receiver_for(inbox *box, size_t bytes, size_t granule_bytes) {
  *box = (inbox){0};
  return (ferry_receiver){sizeof(ferry_receiver), bytes, granule_bytes, take_chunk, box};
}

static ferry_error *send_all(int64_t id, const void *data, size_t bytes) {
  return ferry_channels_send(channels, id, data, bytes, bytes, 0, NULL);
}

static ferry_error *receive(int64_t id, inbox *box, size_t bytes, int64_t timeout_ns) {
  ferry_receiver receiver = receiver_for(box, bytes, 0);
  return ferry_channels_receive(channels, id, &receiver, timeout_ns, NULL);
}

static void receive_later(int64_t id, inbox *box, size_t bytes, size_t granule_bytes) {
  ferry_receiver receiver = receiver_for(box, bytes, granule_bytes);
  assert_ok(ferry_channels_receive_async(channels, id, &receiver, note_end));
}

static void assert_receives(int64_t id, const void *expected, size_t bytes) {
  inbox box;
  assert_ok(receive(id, &box, bytes, 0));
  assert_int_equal(box.count, bytes);
  assert_memory_equal(box.bytes, expected, bytes);
}

static void the_last_chunk_triggers_the_call_and_results_leave_in_granules(void **state) {
  (void)state;
  add_callback("f", echo, NULL);
  open_channels("(u8[2,3]{0,1}, u8[5])", "(u8[2,3], u8[5])", 0);
  inbox box;
  receive_later(2, &box, 6, 4);
  assert_ok(ferry_channels_send(channels, 20, "he", 2, 5, 0, NULL));
  assert_ok(ferry_channels_send(channels, 10, "adbec", 5, 6, 0, NULL));
  assert_ok(ferry_channels_send(channels, 20, NULL, 0, 5, 0, NULL));
  assert_ok(ferry_channels_send(channels, 20, "llo", 3, 5, 0, NULL));
  assert_int_equal(box.chunks + box.completions, 0);
  assert_ok(ferry_channels_send(channels, 10, "f", 1, 6, 0, NULL));
  assert_string_equal(box.bytes, "abcdef");
  assert_int_equal(box.chunks, 2);
  assert_int_equal(box.completions, 1);
  receive_later(1, &box, 5, 1);
  assert_string_equal(box.bytes, "hello");
  assert_int_equal(box.chunks, 5);
  assert_int_equal(box.code, FERRY_OK);
}

static void values_are_in_the_devices_form(void **state) {
  (void)state;
  add_callback("f", echo, NULL);
  open_channels("(u8[<=2,<=3], s4[7]{0:E(4)})", "(u8[<=2,<=3]{0,1}, s4[7])", 0);
  assert_ok(send_all(10, "abcd??\2\0\0\0\2\0\0\0", 14));
  assert_ok(send_all(20, "\x21\x43\x65\xf7", 4));
  assert_receives(2, "acbd\0\0\2\0\0\0\2\0\0\0", 14);
  assert_receives(1, "\x21\x43\x65\x07\0\0\0", 7);
  assert_ok(send_all(10, "abcd??\3\0\0\0\2\0\0\0", 14));
  assert_fails(send_all(20, "....", 4), FERRY_INVALID_ARGUMENT, "above its bound");
}

static void tokens_and_empty_arrays_carry_no_bytes(void **state) {
  (void)state;
  add_callback("f", echo, NULL);
  open_channels("(token[], f32[0])", "(token[], f32[0])", 0);
  inbox box;
  receive_later(1, &box, 0, 0);
  assert_ok(send_all(10, NULL, 0));
  assert_int_equal(box.completions, 0);
  assert_ok(send_all(20, NULL, 0));
  assert_int_equal(box.completions, 1);
  assert_int_equal(box.chunks, 0);
}

static ferry_error *sum_and_product(void *context, ferry_call *call) {
  (void)context;
  int32_t a = *(const int32_t *)call->operands[0].data;
  int32_t b = *(const int32_t *)call->operands[1].data;
  *(int32_t *)call->results[0].data = a + b;
  *(int32_t *)call->results[1].data = a * b;
  return a < 0 ? fail_call(NULL, call) : NULL;
}

static void open_arithmetic(uint64_t capacity) {
  add_callback("f", sum_and_product, NULL);
  open_channels("(s32[], s32[])", "(s32[], s32[])", capacity);
}

static void a_channel_that_runs_ahead_waits_at_the_capacity(void **state) {
  (void)state;
  open_arithmetic(2);
  assert_ok(send_all(10, &(int32_t){1}, 4));
  assert_ok(send_all(10, &(int32_t){2}, 4));
  assert_fails(send_all(10, &(int32_t){-1}, 4), FERRY_DEADLINE_EXCEEDED, "channel 10");
  assert_ok(send_all(20, &(int32_t){10}, 4));
  assert_ok(send_all(20, &(int32_t){20}, 4));
  assert_receives(2, &(int32_t){11}, 4);
  assert_receives(2, &(int32_t){22}, 4);
  assert_fails(send_all(10, &(int32_t){-1}, 4), FERRY_DEADLINE_EXCEEDED, "channel 10");
  assert_receives(1, &(int32_t){10}, 4);
  assert_ok(send_all(10, &(int32_t){3}, 4));
  assert_ok(send_all(20, &(int32_t){30}, 4));
  assert_receives(1, &(int32_t){40}, 4);
  assert_receives(1, &(int32_t){90}, 4);
}

enum {
  ROUNDS = 2000
};

static void *send_rounds(void *id) {
  ferry_error *error = NULL;
  for (int32_t i = 0; error == NULL && i < 2 * ROUNDS; i++) {
    int32_t number = i / 2;
    error = ferry_channels_send(channels, (intptr_t)id, (char *)&number + i % 2 * 2, 2, 4,
                                FERRY_FOREVER, NULL);
  }
  return error;
}

static void *receive_rounds(void *id) {
  ferry_error *error = NULL;
  for (int32_t i = 0; error == NULL && i < ROUNDS; i++) {
    inbox box;
    error = receive((intptr_t)id, &box, 4, FERRY_FOREVER);
    if (error == NULL && memcmp(box.bytes, &(int32_t){(intptr_t)id == 2 ? i + i : i * i}, 4) != 0) {
      error = ferry_error_create(FERRY_INTERNAL, "rounds were mixed");
      ferry_channels_close(channels, error);
    }
  }
  return error;
}

static void rounds_do_not_mix_with_a_thread_on_each_channel(void **state) {
  (void)state;
  open_arithmetic(3);
  const intptr_t ids[] = {1, 2, 10, 20};
  pthread_t threads[COUNT_OF(ids)];
  void *errors[COUNT_OF(ids)];
  for (size_t i = 0; i < COUNT_OF(ids); i++) {
    assert_false(
        pthread_create(&threads[i], NULL, i < 2 ? receive_rounds : send_rounds, (void *)ids[i]));
  }
  for (size_t i = 0; i < COUNT_OF(ids); i++) {
    assert_false(pthread_join(threads[i], &errors[i]));
  }
  for (size_t i = 0; i < COUNT_OF(ids); i++) {
    assert_ok(errors[i]);
  }
}

static void every_receiver_gets_a_failure_and_no_bytes(void **state) {
  (void)state;
  open_arithmetic(0);
  inbox early;
  inbox late;
  receive_later(1, &early, 4, 0);
  assert_ok(send_all(10, &(int32_t){-1}, 4));
  assert_fails(send_all(20, &(int32_t){5}, 4), FERRY_DATA_LOSS, "\"f\": broken");
  assert_fails(receive(2, &late, 4, 0), FERRY_DATA_LOSS, "channel 2", "\"f\": broken");
  assert_int_equal(early.code, FERRY_DATA_LOSS);
  assert_int_equal(early.chunks + late.chunks, 0);

  assert_ok(send_all(10, &(int32_t){2}, 4));
  assert_ok(send_all(20, &(int32_t){5}, 4));
  assert_receives(1, &(int32_t){10}, 4);
  calls_clear();
  assert_ok(send_all(10, &(int32_t){2}, 4));
  assert_fails(send_all(20, &(int32_t){5}, 4), FERRY_NOT_FOUND, "no function named \"f\"");
}

static ferry_error *refuse_chunk(void *context, const void *chunk, size_t bytes) {
  (void)chunk;
  (void)bytes;
  return fail_call(context, NULL);
}

static void mistakes_timeouts_and_cancellation_take_nothing(void **state) {
  (void)state;
  open_arithmetic(1);
  inbox box;
  assert_fails(send_all(2, "....", 4), FERRY_NOT_FOUND, "channel 2", "no operand");
  assert_fails(receive(10, &box, 4, 0), FERRY_NOT_FOUND, "channel 10", "no result");
  assert_fails(send_all(10, "...", 3), FERRY_INVALID_ARGUMENT, "s32[] has 4 bytes, not 3");
  assert_fails(receive(1, &box, 8, 0), FERRY_INVALID_ARGUMENT, "s32[] has 4 bytes, not 8");
  assert_fails(send_all(10, NULL, 4), FERRY_INVALID_ARGUMENT, "chunk is null");
  assert_fails(ferry_channels_receive(channels, 1, NULL, 0, NULL), FERRY_INVALID_ARGUMENT, "null");
  assert_fails(receive(1, &box, 4, MILLISECOND_NS), FERRY_DEADLINE_EXCEEDED, "channel 1 of \"f\"");
  assert_ok(ferry_channels_send(channels, 10, "\3\0", 2, 4, 0, NULL));
  assert_fails(send_all(10, "....", 4), FERRY_INVALID_ARGUMENT, "overruns", "lacks only 2");
  assert_ok(ferry_channels_send(channels, 10, "\0\0", 2, 4, 0, NULL));

  ferry_cancel *cancel = NULL;
  assert_ok(ferry_cancel_create(&cancel));
  ferry_cancel_trigger(cancel, "enough");
  ferry_receiver receiver = receiver_for(&box, 4, 0);
  assert_fails(ferry_channels_receive(channels, 1, &receiver, FERRY_FOREVER, cancel),
               FERRY_CANCELLED, "enough");
  assert_fails(ferry_channels_send(channels, 10, "....", 4, 4, FERRY_FOREVER, cancel),
               FERRY_CANCELLED, "enough");
  ferry_cancel_destroy(cancel);

  assert_ok(send_all(20, &(int32_t){5}, 4));
  assert_receives(1, &(int32_t){15}, 4);
  receiver.take_chunk = refuse_chunk;
  assert_fails(ferry_channels_receive(channels, 2, &receiver, 0, NULL), FERRY_DATA_LOSS, "broken");
  assert_ok(send_all(20, &(int32_t){5}, 4));
}

static void closing_ends_every_receive_once(void **state) {
  (void)state;
  open_arithmetic(0);
  inbox boxes[2];
  receive_later(1, &boxes[0], 4, 0);
  receive_later(1, &boxes[1], 4, 0);
  pthread_t thread;
  assert_false(pthread_create(&thread, NULL, receive_rounds, (void *)2));
  ferry_error *reason = ferry_error_create(FERRY_ABORTED, "the program failed");
  ferry_channels_close(channels, reason);
  ferry_error_destroy(reason);
  ferry_channels_close(channels, NULL);
  void *error;
  assert_false(pthread_join(thread, &error));
  assert_fails(error, FERRY_ABORTED, "the program failed");
  assert_fails(send_all(10, "....", 4), FERRY_ABORTED, "the program failed");
  ferry_receiver receiver = receiver_for(&(inbox){0}, 4, 0);
  assert_fails(ferry_channels_receive_async(channels, 1, &receiver, note_end), FERRY_ABORTED, "");
  for (size_t i = 0; i < COUNT_OF(boxes); i++) {
    assert_int_equal(boxes[i].completions, 1);
    assert_int_equal(boxes[i].code, FERRY_ABORTED);
  }

  ferry_channels_destroy(channels);
  open_arithmetic(0);
  receive_later(1, &boxes[0], 4, 0);
  assert_ok(send_all(10, "....", 4));
  ferry_channels_destroy(channels);
  channels = NULL;
  assert_int_equal(boxes[0].code, FERRY_CANCELLED);
}

static ferry_error *count_up(void *count, ferry_call *call) {
  *(uint8_t *)call->results[0].data = *(uint8_t *)call->results[1].data = ++*(uint8_t *)count;
  return NULL;
}

static void with_no_operands_receivers_set_rounds_going(void **state) {
  (void)state;
  uint8_t count = 0;
  add_callback("f", count_up, &count);
  open_channels("()", "(u8[], u8[])", 1);
  assert_receives(1, "\1", 1);
  inbox box;
  receive_later(1, &box, 1, 0);
  assert_int_equal(count, 1);
  assert_receives(2, "\1", 1);
  assert_string_equal(box.bytes, "\2");
  assert_receives(2, "\2", 1);
  assert_int_equal(count, 2);
}

// A runtime that runs the loop's next step inside the completion of the last.
static void step_again(void *context, const ferry_error *error) {
  inbox *box = context;
  assert_null(error);
  if (box->bytes[0] < 100) {
    char next = (char)(box->bytes[0] + 1);
    ferry_receiver receiver = receiver_for(box, 1, 0);
    assert_ok(ferry_channels_receive_async(channels, 2, &receiver, step_again));
    assert_ok(send_all(10, &next, 1));
  }
}

static void a_receiver_may_send_the_next_round(void **state) {
  (void)state;
  add_callback("f", echo, NULL);
  open_channels("s8[]", "s8[]", 2);
  inbox box = {0};
  step_again(&box, NULL);
  assert_int_equal(box.bytes[0], 100);
}

static void bad_channels_are_refused(void **state) {
  (void)state;
  const ferry_code invalid = FERRY_INVALID_ARGUMENT;
  ferry_channels_options options = {0};
  assert_fails(create("()", "()", options), invalid, "no channel");
  assert_fails(create("()", "u8[]", options), invalid, "result IDs are null");
  options.operand_ids = (int64_t[]){7, 8, 7};
  assert_fails(create("(u8[], u8[], u8[])", "()", options), invalid, "two operands", "channel 7");
  options.capacity_rounds = (1 << 20) + 1;
  assert_fails(create("u8[]", "()", options), invalid, "capacity_rounds");
  ferry_call_site_options site = {sizeof site, "f", .kind = FERRY_CALL_DEVICE};
  assert_fails(create("()", "()", (ferry_channels_options){.site = &site}), invalid, "kind");
  assert_null(channels);
}

#define CHANNEL_TEST(function) cmocka_unit_test_setup_teardown(function, rig_setup, teardown)

static void a_send_behind_a_deferred_call_times_out_and_takes_nothing(void **state) {
  (void)state;
  size_t calls = 0;
  add_callback("f", count_call, &calls);
  program deferred = program_for(FERRY_CALL_DEFERRED, compacted("u8[1]"), NULL);
  open_channels("u8[1]", "()", 0);
  rig_stall();
  assert_ok(run(&deferred));
  assert_fails(send_all(10, "a", 1), FERRY_DEADLINE_EXCEEDED, "deferred calls");
  rig_resume();
  assert_ok(ferry_channels_send(channels, 10, "a", 1, 1, FERRY_FOREVER, NULL));
  assert_int_equal(calls, 2);
}

DEFINE_GROUP(channels, CHANNEL_TEST(the_last_chunk_triggers_the_call_and_results_leave_in_granules),
             CHANNEL_TEST(values_are_in_the_devices_form),
             CHANNEL_TEST(tokens_and_empty_arrays_carry_no_bytes),
             CHANNEL_TEST(a_channel_that_runs_ahead_waits_at_the_capacity),
             CHANNEL_TEST(rounds_do_not_mix_with_a_thread_on_each_channel),
             CHANNEL_TEST(every_receiver_gets_a_failure_and_no_bytes),
             CHANNEL_TEST(mistakes_timeouts_and_cancellation_take_nothing),
             CHANNEL_TEST(closing_ends_every_receive_once),
             CHANNEL_TEST(with_no_operands_receivers_set_rounds_going),
             CHANNEL_TEST(a_receiver_may_send_the_next_round),
             CHANNEL_TEST(bad_channels_are_refused),
             CHANNEL_TEST(a_send_behind_a_deferred_call_times_out_and_takes_nothing));
