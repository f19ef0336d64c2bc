// Sweeps failures over host callbacks and device calls.
#include "base/error.h"
#include "standin/standin.h"
#include "sweeps/sweep.h"

enum {
  OPERAND_NUMBER = 0,
  RESULT_NUMBER = 1,
};

static atomic_size_t calls;

static void note_release(void *context) {
  sweep_complete(context, NULL);
}

static void prepare(ferry_function_options function, ferry_call_site_options site) {
  calls = 0;
  function.struct_size = sizeof function;
  function.name = site.function = "swept";
  function.release = note_release;
  STEP(ferry_function_register(&function, &the.function));
  the.accepted++;
  site.struct_size = sizeof site;
  site.operand_shape = the.shape;
  STEP(ferry_calls_reserve(the.device, &site));
  STEP(ferry_call_site_create(&site, &the.site));
  if (site.result_shape != NULL) {
    STEP(ferry_buffer_allocate(the.device, site.result_shape, NULL, &the.results));
  }
}

static ferry_error *run_site(void) {
  size_t count = ferry_shape_leaf_count(the.shape);
  return ferry_call_site_run(the.site, the.device, the.stream, ferry_buffer_leaves(the.buffer),
                             count, the.results ? ferry_buffer_leaves(the.results) : NULL,
                             the.results ? count : 0);
}

static ferry_error *run_site_once(void) {
  calls = 0;
  ferry_error *error = run_site();
  assert_in_range(calls, error == NULL, 1);
  return error;
}

static void call_and_check_results(void) {
  sweep_store(OPERAND_NUMBER);
  STEP(run_site_once());
  ferry_buffer *operands = the.buffer;
  the.buffer = the.results;
  the.results = operands;
  sweep_assert_stored(RESULT_NUMBER);
}

static ferry_error *check_operands(const ferry_call *call, size_t number) {
  bool matches = cargo_matches(the.shape, call->operands, NULL, number);
  return matches ? NULL : ferry_error_create(FERRY_DATA_LOSS, "the operands are wrong");
}

static ferry_error *answer(void *context, ferry_call *call) {
  (void)context;
  calls++;
  FY_TRY(check_operands(call, OPERAND_NUMBER));
  cargo *result = &the.cargo[1];
  cargo_pack(result, RESULT_NUMBER);
  for (size_t i = 0; i < result->count; i++) {
    FY_TRY(ferry_call_set_result(call, i, &result->views[i]));
  }
  return NULL;
}

static void host_callback(void) {
  prepare((ferry_function_options){.callback = answer},
          (ferry_call_site_options){.kind = FERRY_CALL_HOST, .result_shape = the.shape});
  call_and_check_results();
}

static ferry_error *expect_next_number(void *context, ferry_call *call) {
  (void)context;
  return check_operands(call, calls++);
}

static void deferred_callbacks(void) {
  prepare((ferry_function_options){.callback = expect_next_number},
          (ferry_call_site_options){.kind = FERRY_CALL_DEFERRED});
  for (size_t number = 0; number < SWEEP_ITEMS; number++) {
    sweep_store(number);
    STEP(run_site());
  }
  STEP(ferry_calls_wait(the.device, WAIT_LIMIT_NS, NULL));
  assert_int_equal(calls, SWEEP_ITEMS);
}

// It lies in pinned scratch, which must not be reused until the work has run.
typedef struct launch {
  void *result;
  size_t bytes;
  char elements[4000];
} launch;

static void copy_on_standin(void *context, const void *input, void *output) {
  (void)input;
  const launch *self = context;
  memcpy(output, self->elements, self->bytes);
}

static void copy_on_host(void *context) {
  copy_on_standin(context, NULL, ((launch *)context)->result);
}

static ferry_error *launch_copy(void *context, ferry_call *call) {
  (void)context;
  calls++;
  void *scratch = NULL;
  FY_TRY(ferry_call_allocate_scratch(call, FERRY_SCRATCH_DEVICE, sizeof(launch), &scratch));
  FY_TRY(ferry_call_allocate_scratch(call, FERRY_SCRATCH_PINNED, sizeof(launch), &scratch));
  if (call->operands[0].dims[0] != ferry_shape_dims(the.shape)[0] - 1 - OPERAND_NUMBER) {
    return ferry_error_create(FERRY_DATA_LOSS, "the operand's size is wrong");
  }
  cargo *result = &the.cargo[1];
  cargo_pack(result, RESULT_NUMBER);
  FY_TRY(ferry_call_resize_result(call, 0, result->dims));

  launch *work = scratch;
  work->result = call->results[0].data;
  work->bytes = (size_t)result->dims[0];
  memcpy(work->elements, result->views[0].data, work->bytes);
  if (standin_open() == NULL) {
    return ferry_stream_launch(call->device, call->stream, copy_on_host, work);
  }
  standin_kernel kernel = {
      .run = copy_on_standin, .context = work, .output = work->result, .output_bytes = work->bytes};
  standin_open()->launch(call->stream, &kernel);
  return NULL;
}

static void device_call(void) {
  prepare((ferry_function_options){.kernel = launch_copy},
          (ferry_call_site_options){.kind = FERRY_CALL_DEVICE,
                                    .result_shape = the.shape,
                                    .pinned_scratch_bytes = sizeof(launch),
                                    .device_scratch_bytes = sizeof(launch)});
  call_and_check_results();
}

int main(void) {
  const struct CMUnitTest tests[] = {
      SWEEP(small_callback, host_callback, "(s32[<=6], u8[7])", ON_STREAM | TIGHT),
      SWEEP(large_callback, host_callback, "(" MANY_LEAVES "u8[<=900,300])", ON_STREAM | PADDED),
      SWEEP(callback_with_no_stream, host_callback, "(s32[], u8[20000])", 0),
      SWEEP(small_deferred_callbacks, deferred_callbacks, "s32[<=6]", ON_STREAM),
      SWEEP(large_deferred_callbacks, deferred_callbacks, "u8[<=900,300]", ON_STREAM),
      SWEEP(device_call, device_call, "u8[<=4000]", ON_STREAM | TIGHT),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
