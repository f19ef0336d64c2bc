// What the handlers ask of a driver, as the stand-ins count it.
#include "xla/rig.h"

static void forbid_allocation(bool is_forbidden) {
  standin_settings settings = rig.standin->settings();
  settings.forbid_allocation = is_forbidden;
  settings.forbid_pageable = is_forbidden;
  rig.standin->configure(&settings);
}

// The stream is stalled throughout, so a call that waited for it would never return.
static void a_loop_neither_waits_nor_allocates(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("in", "s32[]", 0);
  ferry_outfeed *out = rig_outfeed("out", "s32[]", 16, 0);
  void *value = rig_memory(NULL, 4);
  void *flag = rig_memory(NULL, 1);
  frame *read = rig_feed_frame("ferry_infeed_try_read", "in", "s32[]");
  frame_add(&read->results, "s32[]", value);
  frame_add(&read->results, "pred[]", flag);
  frame *write = rig_write_frame("out", value);
  frame_set_integer(write, "status", 1);
  frame_add(&write->results, "u8[64]", rig_memory(NULL, 64));
  for (int32_t i = 1; i <= 10; i++) {
    rig_put(in, i);
  }
  ferry_infeed_close(in, NULL);

  rig.standin->stall(rig.stream);
  rig.standin->clear_counters();
  forbid_allocation(true);
  for (int step = 0; step <= 10; step++) {
    assert_ok(frame_call(read));
    assert_ok(frame_call(write));
  }
  forbid_allocation(false);
  assert_int_equal(rig.standin->thread_counters().host_waits, 0);
  rig.standin->resume(rig.stream);

  for (int32_t i = 1; i <= 10; i++) {
    assert_int_equal(rig_get(out), i);
  }
  assert_int_equal(rig_get(out), 0);
  rig_assert_memory(flag, "\0", 1);
}

static uint64_t pinned_acquisitions(void) {
  ferry_pinned_stats stats = {.struct_size = sizeof stats};
  assert_ok(ferry_pinned_get_stats(rig.manager, &stats));
  return stats.acquisitions;
}

static void flags_zeros_and_a_successful_status_take_no_pinned_memory(void **state) {
  (void)state;
  const char *shape = "(u8[258,<=2], s32[])";
  ferry_infeed_close(rig_infeed("in", shape, 0), NULL);
  void *data = rig_memory(NULL, 516);
  void *sizes = rig_memory(NULL, 8);
  void *scalar = rig_memory(NULL, 4);
  void *flag = rig_memory(NULL, 1);
  void *status = rig_memory(NULL, 64);
  frame *read = rig_feed_frame("ferry_infeed_try_read", "in", shape);
  frame_set_integer(read, "status", 1);
  frame_add(&read->results, "u8[258,2]", data);
  frame_add(&read->results, "s32[2]", sizes);
  frame_add(&read->results, "s32[]", scalar);
  frame_add(&read->results, "pred[]", flag);
  frame_add(&read->results, "u8[64]", status);

  uint64_t acquisitions = pinned_acquisitions();
  rig.standin->clear_counters();
  assert_ok(frame_call(read));
  assert_int_equal(pinned_acquisitions(), acquisitions);
  assert_int_equal(rig.standin->thread_counters().host_waits, 0);
  rig_assert_memory(data, (char[516]){0}, 516);
  rig_assert_memory(sizes, (int32_t[]){258, 0}, 8);
  rig_assert_memory(scalar, &(int32_t){0}, 4);
  rig_assert_memory(flag, "\0", 1);
  rig_assert_memory(status, (char[64]){0}, 64);
}

static void add_one(void *context, const void *input, void *output) {
  (void)context;
  *(int32_t *)output = *(const int32_t *)input + 1;
}

static void copies_are_ordered_with_the_programs_kernels(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("in", "s32[]", 0);
  ferry_outfeed *out = rig_outfeed("out", "s32[]", 16, 0);
  standin_kernel kernel = {add_one, NULL, rig_memory(NULL, 4), 4, rig_memory(NULL, 4), 4};
  frame *read = rig_read_frame("in", (void *)kernel.input);
  frame *write = rig_write_frame("out", kernel.output);
  for (int32_t i = 0; i < 10; i++) {
    rig_put(in, 10 * i);
    assert_ok(frame_call(read));
    rig.standin->launch(rig.stream, &kernel);
    assert_ok(frame_call(write));
  }
  for (int32_t i = 0; i < 10; i++) {
    assert_int_equal(rig_get(out), 10 * i + 1);
  }
}

static void a_binding_that_disagrees_with_the_stream_is_an_error(void **state) {
  (void)state;
  rig_outfeed("out", "s32[]", 4, 0);
  frame *write = rig_write_frame("out", rig_memory(NULL, 4));
  write->stream = rig.standin->stream_create(0);
  assert_fails(frame_call(write), FERRY_FAILED_PRECONDITION, "on device 7", "ordinal 2048",
               "bound to the driver's device 1", "belongs to the driver's device 0");
  rig.standin->stream_destroy(write->stream);
}

// The same call site, as if two clients had each given the ordinal to another GPU.
static void without_a_binding_a_call_follows_its_stream(void **state) {
  (void)state;
  ferry_manager *shared;
  assert_ok(ferry_manager_get(rig.platform, &shared));
  frame *write = rig_feed_frame("ferry_outfeed_write", "out", "()");
  write->xla_ordinal = RIG_XLA_ORDINAL + 1;
  for (int32_t ordinal = 0; ordinal < 2; ordinal++) {
    ferry_device *device;
    ferry_outfeed *out;
    assert_ok(ferry_manager_device(shared, ordinal, &device));
    assert_ok(ferry_outfeed_create(
        device, &(ferry_outfeed_options){sizeof(ferry_outfeed_options), .name = "out"}, &out));
    write->stream = rig.standin->stream_create(ordinal);
    assert_ok(frame_call(write));
    assert_ok(frame_call(write));
    for (int message = 0; message < 2; message++) {
      assert_ok(ferry_outfeed_get(out, NULL, 0, NULL, FERRY_FOREVER, NULL));
    }
    ferry_outfeed_release(out);
    rig.standin->stream_destroy(write->stream);
  }
}

static void a_stream_that_is_being_captured_is_refused(void **state) {
  (void)state;
  rig_put(rig_infeed("in", "s32[]", 0), 6);
  rig_outfeed("out", "s32[]", 4, 0);
  void *value = rig_memory(NULL, 4);
  frame *read = rig_read_frame("in", value);
  frame *write = rig_write_frame("out", value);
  rig.standin->begin_capture(rig.stream, STANDIN_CAPTURE_GLOBAL);
  assert_fails(frame_call(read), FERRY_FAILED_PRECONDITION, "\"in\"", "captur");
  assert_fails(frame_call(write), FERRY_FAILED_PRECONDITION, "\"out\"", "captur");
  assert_true(rig.standin->end_capture(rig.stream));

  assert_ok(frame_call(read));
  rig_assert_memory(value, &(int32_t){6}, 4);
}

static void a_released_feed_loses_its_name_before_its_copies_end(void **state) {
  (void)state;
  ferry_infeed *in;
  ferry_outfeed *out;
  assert_ok(ferry_infeed_create(
      rig.device, &(ferry_infeed_options){sizeof(ferry_infeed_options), .name = "in"}, &in));
  assert_ok(ferry_outfeed_create(
      rig.device, &(ferry_outfeed_options){sizeof(ferry_outfeed_options), .name = "out"}, &out));
  void *value = rig_memory(NULL, 4);
  frame *read = rig_read_frame("in", value);
  frame *write = rig_write_frame("out", value);
  rig_put(in, 1);
  rig_put(in, 2);
  rig.standin->stall(rig.stream);
  assert_ok(frame_call(read));
  assert_ok(frame_call(write));
  ferry_infeed_release(in);
  ferry_outfeed_release(out);
  assert_fails(frame_call(read), FERRY_NOT_FOUND, "\"in\"");
  assert_fails(frame_call(write), FERRY_NOT_FOUND, "\"out\"");
  rig.standin->resume(rig.stream);
  rig_assert_memory(value, &(int32_t){1}, 4);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(a_loop_neither_waits_nor_allocates),
      rig_test(flags_zeros_and_a_successful_status_take_no_pinned_memory),
      rig_test(copies_are_ordered_with_the_programs_kernels),
      rig_test(a_binding_that_disagrees_with_the_stream_is_an_error),
      rig_test(without_a_binding_a_call_follows_its_stream),
      rig_test(a_stream_that_is_being_captured_is_refused),
      rig_test(a_released_feed_loses_its_name_before_its_copies_end),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
