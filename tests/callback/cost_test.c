// What a call on the host's own memory allocates, how channels bear a failed allocation, and what a
// profiler sees.
#include "base/trace.h"
#include "ferry/ferry.h"
#include "support/check.h"
#include "support/failing_malloc.h"

static ferry_device *device;
static ferry_function *function;
static ferry_call_site *site;
static int32_t operand[6] = {1, 2, 3, 4, 5, 6};
static int32_t result[6];

static int open_device(void **state) {
  (void)state;
  ferry_manager *manager = NULL;
  assert_ok(ferry_manager_get(FERRY_PLATFORM_HOST, &manager));
  assert_ok(ferry_manager_device(manager, 0, &device));
  return 0;
}

static void prepare(ferry_call_kind kind, ferry_function_fn *body, void *context) {
  ferry_function_options options = {.struct_size = sizeof options, .name = "f", .context = context};
  *(kind == FERRY_CALL_DEVICE ? &options.kernel : &options.callback) = body;
  assert_ok(ferry_function_register(&options, &function));
  ferry_shape *shape = NULL;
  assert_ok(ferry_shape_create_array(FERRY_TYPE_S32, 2, (int64_t[]){2, 3}, NULL, &shape));
  ferry_call_site_options place = {sizeof place, "f", shape, shape, .kind = kind};
  assert_ok(ferry_call_site_create(&place, &site));
  ferry_shape_release(shape);
}

static int finish(void **state) {
  (void)state;
  ferry_call_site_destroy(site);
  ferry_function_unregister(function);
  return 0;
}

static ferry_error *run(void) {
  return ferry_call_site_run(site, device, NULL, &(ferry_region){operand, sizeof operand, NULL}, 1,
                             &(ferry_region){result, sizeof result, NULL}, 1);
}

static ferry_error *restride(void *strides, ferry_call *call) {
  ferry_view value = call->operands[0];
  value.byte_strides = strides;
  return ferry_call_set_result(call, 0, &value);
}

static void a_conversion_is_planned_once_and_follows_the_strides(void **state) {
  (void)state;
  int64_t strides[] = {4, 8};
  prepare(FERRY_CALL_HOST, restride, strides);
  assert_ok(run());
  size_t allocations = malloc_calls();
  assert_ok(run());
  assert_memory_equal(result, ((int32_t[]){1, 3, 5, 2, 4, 6}), sizeof result);
  strides[0] = 0;
  assert_ok(run());
  assert_memory_equal(result, ((int32_t[]){1, 3, 5, 1, 3, 5}), sizeof result);
  assert_int_equal(malloc_calls(), allocations);
}

static ferry_error *store_chunk(void *context, const void *chunk, size_t bytes) {
  (void)context;
  memcpy(result, chunk, bytes);
  return NULL;
}

static void keep_code(void *code, const ferry_error *error) {
  *(ferry_code *)code = ferry_error_code(error);
}

static ferry_error *run_round(const ferry_shape *shape, ferry_code *received) {
  ferry_call_site_options place = {sizeof place, "f", shape, .result_shape = shape};
  ferry_channels_options options = {sizeof options, &place, &(int64_t){1},
                                    .result_ids = &(int64_t){2}};
  ferry_receiver receiver = {sizeof receiver, sizeof result, 0, store_chunk, received};
  ferry_channels *channels = NULL;
  ferry_error *error = ferry_channels_create(device, &options, &channels);
  if (error == NULL) {
    error = ferry_channels_receive_async(channels, 2, &receiver, keep_code);
  }
  if (error == NULL) {
    error = ferry_channels_send(channels, 1, operand, sizeof operand, sizeof operand, 0, NULL);
  }
  ferry_channels_destroy(channels);
  return error;
}

static void channels_report_every_failed_allocation_and_leak_nothing(void **state) {
  (void)state;
  prepare(FERRY_CALL_HOST, restride, (int64_t[]){4, 8});
  size_t blocks = malloc_live_blocks();
  size_t successes = 0;
  for (bool has_failed = true; has_failed; successes++) {
    ferry_code received = FERRY_UNKNOWN;
    memset(result, 0, sizeof result);
    ferry_shape *shape = NULL;
    assert_ok(ferry_shape_create_array(FERRY_TYPE_S32, 2, (int64_t[]){2, 3}, NULL, &shape));
    malloc_fail_after(successes);
    ferry_error *error = run_round(shape, &received);
    has_failed = malloc_has_failed();
    ferry_shape_release(shape);
    assert_int_equal(received == FERRY_OK, error == NULL);
    assert_int_equal(result[1], error == NULL ? 3 : 0);
    if (error != NULL) {
      assert_fails(error, FERRY_RESOURCE_EXHAUSTED, "memory");
    }
    assert_int_equal(malloc_live_blocks(), blocks);
  }
  assert_true(successes > 5);
}

static const char *open_range;

static void push(const char *name) {
  open_range = name;
}

static void pop(void) {
  open_range = NULL;
}

static ferry_error *fail_with_range(void *context, ferry_call *call) {
  (void)context;
  (void)call;
  return ferry_error_create(FERRY_ABORTED, open_range);
}

static void calls_show_as_ranges(void **state) {
  static const fy_trace_hooks hooks = {push, pop};
  atomic_store(&fy_tracer, &hooks);
  prepare(FERRY_CALL_HOST, fail_with_range, NULL);
  assert_fails(run(), FERRY_ABORTED, "ferry host callback");
  assert_null(open_range);
  finish(state);
  prepare(FERRY_CALL_DEVICE, fail_with_range, NULL);
  assert_fails(run(), FERRY_ABORTED, "ferry device call");
  assert_null(open_range);
  atomic_store(&fy_tracer, NULL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_teardown(a_conversion_is_planned_once_and_follows_the_strides, finish),
      cmocka_unit_test_teardown(channels_report_every_failed_allocation_and_leak_nothing, finish),
      cmocka_unit_test_teardown(calls_show_as_ranges, finish),
  };
  return cmocka_run_group_tests(tests, open_device, NULL);
}
