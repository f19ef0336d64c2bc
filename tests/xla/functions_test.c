// The custom calls that run host callbacks and kernels.
#include <stdlib.h>

#include "xla/rig.h"

static ferry_function *function;

static int teardown(void **state) {
  ferry_function_unregister(function);
  function = NULL;
  return rig_teardown(state);
}

#define function_test(test) cmocka_unit_test_setup_teardown(test, rig_setup, teardown)

static void set_function(bool is_kernel, ferry_function_fn *body, void *context) {
  ferry_function_options options = {.struct_size = sizeof options, .name = "f", .context = context};
  *(is_kernel ? &options.kernel : &options.callback) = body;
  ferry_function_unregister(function);
  assert_ok(ferry_function_register(&options, &function));
}

// A call of "f" that has room, but no buffers yet.
static frame *call_frame(bool is_kernel, const char *operands, const char *results) {
  frame *call = rig_frame(is_kernel ? "ferry_device_call" : "ferry_host_callback");
  frame_set_string(call, "function", "f");
  frame_set_string(call, "operands", operands);
  frame_set_string(call, "results", results);
  ferry_call_site_options options = {.struct_size = sizeof options,
                                     .operand_shape = rig_shape(operands),
                                     .result_shape = rig_shape(results),
                                     .kind = is_kernel ? FERRY_CALL_DEVICE : FERRY_CALL_HOST};
  assert_ok(ferry_calls_reserve(rig.device, &options));
  return call;
}

static void forbid_allocation(void) {
  if (rig.standin != NULL) {
    standin_settings settings = rig.standin->settings();
    settings.forbid_allocation = settings.forbid_pageable = true;
    rig.standin->configure(&settings);
    rig.standin->clear_counters();
  }
}

static void assert_waited(uint64_t waits) {
  if (rig.standin != NULL) {
    assert_int_equal(rig.standin->thread_counters().host_waits, waits);
    standin_settings settings = rig.standin->settings();
    settings.forbid_allocation = settings.forbid_pageable = false;
    rig.standin->configure(&settings);
  }
}

// Fails instead when `*fails` is set.
static ferry_error *echo(void *fails, ferry_call *call) {
  if (fails != NULL && *(bool *)fails) {
    return ferry_error_create(FERRY_DATA_LOSS, "broken");
  }
  return ferry_call_set_result(call, 0, &call->operands[0]);
}

static ferry_error *increment(void *context, ferry_call *call) {
  (void)context;
  *(int32_t *)call->results[0].data = *(const int32_t *)call->operands[0].data + 1;
  return NULL;
}

static void a_loop_waits_once_a_step_and_never_allocates(void **state) {
  (void)state;
  set_function(false, increment, NULL);
  void *counter = rig_memory(&(int32_t){0}, 4);
  frame *call = call_frame(false, "s32[]", "s32[]");
  frame_add(&call->operands, "token[]", NULL);
  frame_add(&call->operands, "s32[]", counter);
  frame_add(&call->results, "u8[0]", NULL);
  frame_add(&call->results, "s32[]", counter);
  forbid_allocation();
  for (int step = 0; step < 50; step++) {
    assert_ok(frame_call(call));
  }
  assert_waited(50);
  rig_assert_memory(counter, &(int32_t){50}, 4);
}

static ferry_error *expect_next(void *next, ferry_call *call) {
  bool is_next = *(const int32_t *)call->operands[0].data == (*(int32_t *)next)++;
  return is_next ? NULL : ferry_error_create(FERRY_INTERNAL, "out of order");
}

static void a_callback_with_no_results_runs_once_a_step_in_order(void **state) {
  (void)state;
  int32_t numbers[50];
  for (int32_t i = 0; i < 50; i++) {
    numbers[i] = i;
  }
  int32_t *steps = rig_memory(numbers, sizeof numbers);
  for (int is_deferred = 0; is_deferred < 2; is_deferred++) {
    int32_t next = 0;
    set_function(false, expect_next, &next);
    frame *call = call_frame(false, "s32[]", "()");
    frame_set_integer(call, "deferred", is_deferred);
    frame_add(&call->operands, "s32[]", NULL);
    forbid_allocation();
    for (int step = 0; step < 50; step++) {
      call->operands.buffers[0].data = steps + step;
      assert_ok(frame_call(call));
    }
    assert_waited(is_deferred ? 0 : 50);
    assert_ok(ferry_calls_wait(rig.device, FERRY_FOREVER, NULL));
    assert_int_equal(next, 50);
  }
}

static ferry_error *note_addresses(void *addresses, ferry_call *call) {
  ((void **)addresses)[0] = call->operands[0].data;
  ((void **)addresses)[1] = call->results[0].data;
  return NULL;
}

// The memory is never touched, so it costs nothing.
static void calls_in_a_row_copy_nothing(void **state) {
  (void)state;
  const size_t bytes = 144 << 20;
  char *memory = rig.standin ? rig_memory(NULL, 3 * bytes) : malloc(3 * bytes);
  for (int is_kernel = rig.standin != NULL; is_kernel < 2; is_kernel++) {
    void *seen[2];
    set_function(is_kernel, note_addresses, seen);
    for (size_t i = 0; i < 2; i++) {
      frame *call = call_frame(is_kernel, "f32[36,1048576]", "f32[36,1048576]");
      frame_add(&call->operands, "f32[36,1048576]", memory + i * bytes);
      frame_add(&call->results, "f32[36,1048576]", memory + (i + 1) * bytes);
      assert_ok(frame_call(call));
      assert_ptr_equal(seen[0], memory + i * bytes);
      assert_ptr_equal(seen[1], memory + (i + 1) * bytes);
    }
  }
  if (rig.standin != NULL) {
    assert_int_equal(rig.standin->counters().copies, 0);
  } else {
    free(memory);
  }
}

static void bounded_values_are_padded_or_compacted(void **state) {
  (void)state;
  set_function(false, echo, NULL);
  void *result = rig_memory(NULL, 14);
  void *sizes = rig_memory(NULL, 8);
  frame *call = call_frame(false, "u8[2,<=3]", "u8[2,<=3]");
  frame_add(&call->operands, "u8[2,3]", rig_memory("ab?cd?", 6));
  frame_add(&call->operands, "s32[2]", rig_memory((int32_t[]){2, 2}, 8));
  frame_add(&call->results, "u8[2,3]", result);
  frame_add(&call->results, "s32[2]", sizes);
  assert_ok(frame_call(call));
  rig_assert_memory(result, "ab\0cd\0", 6);
  rig_assert_memory(sizes, (int32_t[]){2, 2}, 8);

  call = call_frame(false, "u8[2,<=3]", "u8[2,<=3]");
  frame_set_integer(call, "compacted", 1);
  frame_add(&call->operands, "u8[2,3]", rig_memory("xy????\2\0\0\0\1\0\0\0", 14));
  frame_add(&call->results, "u8[2,3]", result);
  assert_ok(frame_call(call));
  rig_assert_memory(result, "xy", 2);
  rig_assert_memory((char *)result + 6, (int32_t[]){2, 1}, 8);
}

static ferry_error *keep_two_columns(void *context, ferry_call *call) {
  (void)context;
  assert_ptr_equal(call->stream, rig.stream);
  return ferry_call_resize_result(call, 0, (int64_t[]){3, 2});
}

static void a_kernels_sizes_go_to_the_buffers_end_or_to_a_result(void **state) {
  (void)state;
  set_function(true, keep_two_columns, NULL);
  for (int is_compacted = 0; is_compacted < 2; is_compacted++) {
    char *result = rig_memory(NULL, 23);
    void *sizes = is_compacted ? result + 15 : rig_memory(NULL, 8);
    frame *call = call_frame(true, "()", "u8[3,<=5]");
    frame_set_integer(call, "compacted", is_compacted);
    frame_add(&call->results, "u8[3,5]", result);
    if (!is_compacted) {
      frame_add(&call->results, "s32[2]", sizes);
    }
    forbid_allocation();
    assert_ok(frame_call(call));
    assert_waited(0);
    rig_assert_memory(sizes, (int32_t[]){3, 2}, 8);
  }
}

static ferry_error *check_constants(void *scale, ferry_call *call) {
  const ferry_constant *constants = call->constants;
  assert_int_equal(call->constant_count, 3);
  assert_string_equal(constants[0].name, "axes");
  assert_int_equal(constants[0].kind, FERRY_CONSTANT_ARRAY);
  assert_int_equal(constants[0].count, 2);
  assert_memory_equal(constants[0].data, ((int32_t[]){4, 5}), 8);
  assert_int_equal(constants[1].kind, FERRY_CONSTANT_STRING);
  assert_string_equal(constants[1].data, "fast");
  assert_int_equal(constants[2].kind, FERRY_CONSTANT_SCALAR);
  assert_int_equal(constants[2].type, FERRY_TYPE_S16);
  *(int16_t *)scale = *(const int16_t *)constants[2].data;
  return NULL;
}

static void constants_reach_the_function(void **state) {
  (void)state;
  static frame constants;
  int16_t scale = 0;
  frame_set(&constants, "axes", XLA_FFI_AttrType_ARRAY)->value.array =
      (XLA_FFI_Array){XLA_FFI_DataType_S32, 2, (int32_t[]){4, 5}};
  frame_set_string(&constants, "mode", "fast");
  for (int is_kernel = 0; is_kernel < 2; is_kernel++) {
    set_function(is_kernel, check_constants, &scale);
    frame *call = call_frame(is_kernel, "()", "()");
    // A new program's attributes can land at an old one's address.
    for (int16_t value = 1; value <= 2; value++) {
      frame_set_scalar(&constants, "scale", FERRY_TYPE_S16, value);
      frame_set_dictionary(call, "constants", &constants);
      assert_ok(frame_call(call));
      assert_int_equal(scale, value);
    }
  }
}

static ferry_error *take_scratch(void *out_data, ferry_call *call) {
  return ferry_call_allocate_scratch(call, FERRY_SCRATCH_DEVICE, 100, out_data);
}

static void a_gpus_device_scratch_is_xlas(void **state) {
  (void)state;
  void *data = NULL;
  set_function(true, take_scratch, &data);
  frame *call = call_frame(true, "()", "()");
  if (rig.standin == NULL) {
    assert_ok(frame_call(call));
    assert_non_null(data);
    return;
  }
  assert_fails(frame_call(call), FERRY_RESOURCE_EXHAUSTED, "\"f\"", "100 bytes", "no such memory");
  call->scratch = rig_memory(NULL, 100);
  assert_ok(frame_call(call));
  assert_ptr_equal(data, call->scratch);
  assert_int_equal(call->scratch_bytes_in_use, 0);
}

static frame *echo_frame(void *result) {
  frame *call = call_frame(false, "u8[4]", "u8[4]");
  frame_add(&call->operands, "u8[4]", rig_memory("abcd", 4));
  frame_add(&call->results, "u8[4]", result);
  return call;
}

static void a_failure_names_the_function_and_the_next_program_works(void **state) {
  (void)state;
  void *result = rig_memory(NULL, 4);
  frame *call = echo_frame(result);
  assert_fails(frame_call(call), FERRY_NOT_FOUND, "on device 7", "no function named \"f\"");
  bool fails = true;
  set_function(false, echo, &fails);
  assert_fails(frame_call(call), FERRY_DATA_LOSS,
               "ferry_host_callback on device 7: calling \"f\": broken");
  fails = false;
  assert_ok(frame_call(echo_frame(result)));
  rig_assert_memory(result, "abcd", 4);
}

static void a_failure_on_one_device_stops_the_run_on_another(void **state) {
  (void)state;
  bool fails = true;
  set_function(false, echo, &fails);
  frame *first = echo_frame(rig_memory(NULL, 4));
  frame *second = echo_frame(rig_memory(NULL, 4));
  second->run_id = first->run_id;
  second->xla_ordinal++;
  assert_ok(ferry_xla_bind_device(rig.platform, second->xla_ordinal, rig.device, 8));
  assert_fails(frame_call(first), FERRY_DATA_LOSS, "broken");
  fails = false;
  assert_fails(frame_call(second), FERRY_ABORTED, "on device 8", "\"f\": broken");
  assert_ok(ferry_xla_bind_device(rig.platform, second->xla_ordinal, NULL, 0));
}

static void a_status_carries_a_failure_to_every_device(void **state) {
  (void)state;
  bool fails = true;
  set_function(false, echo, &fails);
  void *result = rig_memory(NULL, 4);
  void *status = rig_memory(NULL, 128);
  frame *call = echo_frame(result);
  frame_set_integer(call, "status", 1);
  frame_add(&call->results, "u8[128]", status);
  frame *raise = rig_frame("ferry_raise");
  frame_add(&raise->operands, "u8[128]", status);
  assert_ok(frame_call(call));
  rig_assert_memory(result, "\0\0\0\0", 4);
  assert_fails(frame_call(raise), FERRY_DATA_LOSS, "calling \"f\": broken");
  fails = false;
  assert_ok(frame_call(call));
  assert_ok(frame_call(raise));
  rig_assert_memory(result, "abcd", 4);
}

static void damaged_or_newer_attributes_are_errors(void **state) {
  (void)state;
  const ferry_code invalid = FERRY_INVALID_ARGUMENT;
  set_function(false, echo, NULL);
  void *result = rig_memory(NULL, 4);
  static const char *const strings[][3] = {
      {"function", "", "name is empty"},
      {"operands", "u8[?]", "\"operands\""},
      {"results", "u8[4", "\"results\""},
      {"results", "u8[5]", "result 0 is u8[4]"},
      {"operands", "(u8[4], u8[4])", "there are 1 operands"},
      {"constants", "{}", "not a dictionary"},
      {"deferred", "yes", "not an integer"},
      {"feed", "x", "\"feed\" is unknown"},
  };
  for (size_t i = 0; i < sizeof strings / sizeof *strings; i++) {
    frame *call = echo_frame(result);
    frame_set_string(call, strings[i][0], strings[i][1]);
    ferry_error *error = frame_call(call);
    assert_non_null(strstr(ferry_error_message(error), strings[i][2]));
    ferry_error_destroy(error);
  }
  frame *call = echo_frame(result);
  frame_set_integer(call, "deferred", 1);
  assert_fails(frame_call(call), invalid, "can have no results");
  frame_set_integer(call, "version", FERRY_XLA_CONTRACT_VERSION + 1);
  assert_fails(frame_call(call), FERRY_UNIMPLEMENTED, "upgrade");
  assert_fails(frame_call(rig_frame("ferry_device_call")), invalid, "\"function\" is missing");

  static frame empty;
  static frame nested;
  frame_set_dictionary(&nested, "inner", &empty);
  call = call_frame(true, "()", "()");
  assert_fails(frame_call(call), invalid, "is a host callback");
  frame_set_dictionary(call, "constants", &nested);
  assert_fails(frame_call(call), invalid, "constant \"inner\"");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      function_test(a_loop_waits_once_a_step_and_never_allocates),
      function_test(a_callback_with_no_results_runs_once_a_step_in_order),
      function_test(calls_in_a_row_copy_nothing),
      function_test(bounded_values_are_padded_or_compacted),
      function_test(a_kernels_sizes_go_to_the_buffers_end_or_to_a_result),
      function_test(constants_reach_the_function),
      function_test(a_gpus_device_scratch_is_xlas),
      function_test(a_failure_names_the_function_and_the_next_program_works),
      function_test(a_failure_on_one_device_stops_the_run_on_another),
      function_test(a_status_carries_a_failure_to_every_device),
      function_test(damaged_or_newer_attributes_are_errors),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
