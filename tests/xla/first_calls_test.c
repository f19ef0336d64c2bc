// No handler allocates pinned or device memory, or makes a stream or a thread, even in a program's
// very first call. Each test starts with a new manager, and prepares only as the contract asks.
#include <dirent.h>
#include <stdlib.h>

#include "xla/rig.h"

// The large item is above the size from which feeds take a snapshot, and copies use threads.
static const char *const shapes[] = {"s32[]", "u8[8388608]", "(u8[<=8388608], s32[])"};

static ferry_function *function;
static ferry_call_reservation *reservation;

static int teardown(void **state) {
  ferry_error_destroy(ferry_calls_wait(rig.device, FERRY_FOREVER, NULL));
  ferry_function_unregister(function);
  ferry_call_reservation_destroy(reservation);
  function = NULL;
  reservation = NULL;
  return rig_teardown(state);
}

// Thread ids only rise, so the highest shows a new thread even while an old one is ending.
static long newest_thread(void) {
  DIR *threads = opendir("/proc/self/task");
  assert_non_null(threads);
  long newest = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream.
  for (const struct dirent *entry; (entry = readdir(threads)) != NULL;) {
    long id = strtol(entry->d_name, NULL, 10);
    newest = id > newest ? id : newest;
  }
  closedir(threads);
  return newest;
}

static ferry_pinned_stats pinned_stats(void) {
  ferry_pinned_stats stats = {.struct_size = sizeof stats};
  assert_ok(ferry_pinned_get_stats(rig.manager, &stats));
  return stats;
}

// The pool's counts show a handler that would have allocated, had the pool had no idle memory.
static ferry_error *call_without_making_anything(frame *call) {
  long thread = newest_thread();
  ferry_pinned_stats before = pinned_stats();
  rig.standin->clear_counters();
  ferry_error *error = frame_call(call);
  standin_counters counters = rig.standin->thread_counters();
  assert_int_equal(counters.pinned_allocations, 0);
  assert_int_equal(counters.device_allocations, 0);
  assert_int_equal(counters.pageable_copies, 0);
  assert_int_equal(pinned_stats().acquisitions, before.acquisitions);
  assert_int_equal(counters.streams_created, 0);
  assert_true(newest_thread() <= thread);
  return error;
}

static void add_item(frame_buffers *side, const char *text) {
  const ferry_shape *shape = rig_shape(text);
  for (size_t i = 0; i < ferry_shape_leaf_count(shape); i++) {
    const ferry_shape *leaf = ferry_shape_leaf(shape, i);
    frame_add_leaf(side, leaf, rig_memory(NULL, (size_t)ferry_shape_device_bytes(leaf, 0)));
    if (ferry_shape_dynamic_axes(leaf) != 0) {
      frame_add(side, "s32[1]", rig_memory(&(int32_t){(int32_t)ferry_shape_dims(leaf)[0]}, 4));
    }
  }
}

static char *add_status(frame *call) {
  char *status = rig_memory(NULL, 512);
  frame_set_integer(call, "status", 1);
  frame_add(&call->results, "u8[512]", status);
  return status;
}

static void assert_status(const char *status, ferry_code code) {
  rig_assert_memory(status, &(char){(char)code}, 1);
}

static void put_zeros(ferry_infeed *feed, const ferry_shape *shape) {
  static int32_t zero;
  ferry_view views[2];
  size_t count = ferry_shape_leaf_count(shape);
  int64_t stride = 0;
  for (size_t i = 0; i < count; i++) {
    const ferry_shape *leaf = ferry_shape_leaf(shape, i);
    views[i] = (ferry_view){&zero, (int32_t)ferry_shape_type(leaf), ferry_shape_rank(leaf),
                            ferry_shape_dims(leaf), &stride};
  }
  assert_ok(ferry_infeed_put(feed, NULL, views, count, 0, NULL));
}

static void a_read_and_its_failure(void **state) {
  ferry_infeed *in = rig_infeed("in", *state, 0);
  put_zeros(in, rig_shape(*state));
  frame *call = rig_feed_frame("ferry_infeed_read", "in", *state);
  add_item(&call->results, *state);
  char *status = add_status(call);
  assert_ok(call_without_making_anything(call));
  assert_status(status, FERRY_OK);
  assert_ok(call_without_making_anything(call));
  assert_status(status, FERRY_DEADLINE_EXCEEDED);
}

static void a_try_read_and_the_end_of_its_feed(void **state) {
  ferry_infeed *in = rig_infeed("in", *state, 0);
  put_zeros(in, rig_shape(*state));
  ferry_infeed_close(in, NULL);
  frame *call = rig_feed_frame("ferry_infeed_try_read", "in", *state);
  void *flag = rig_memory(NULL, 1);
  add_item(&call->results, *state);
  frame_add(&call->results, "pred[]", flag);
  assert_ok(call_without_making_anything(call));
  rig_assert_memory(flag, "\1", 1);
  assert_ok(call_without_making_anything(call));
  rig_assert_memory(flag, "\0", 1);
}

static void a_write_and_its_failure(void **state) {
  rig_outfeed("out", *state, 1, 0);
  frame *call = rig_feed_frame("ferry_outfeed_write", "out", *state);
  add_item(&call->operands, *state);
  char *status = add_status(call);
  assert_ok(call_without_making_anything(call));
  assert_status(status, FERRY_OK);
  assert_ok(call_without_making_anything(call));
  assert_status(status, FERRY_DEADLINE_EXCEEDED);
}

static ferry_error *echo(void *fails, ferry_call *call) {
  ferry_error *error = *(bool *)fails ? ferry_error_create(FERRY_DATA_LOSS, "broken") : NULL;
  for (size_t i = 0; error == NULL && call->stream == NULL && i < call->result_count; i++) {
    error = ferry_call_set_result(call, i, &call->operands[i]);
  }
  return error;
}

static void reserve(ferry_call_kind kind, const char *operands, const char *results) {
  ferry_call_site_options options = {.struct_size = sizeof options,
                                     .operand_shape = rig_shape(operands),
                                     .result_shape = rig_shape(results),
                                     .kind = kind};
  assert_ok(ferry_call_reservation_create(rig.device, &options, &reservation));
}

static void call_and_fail(ferry_call_kind kind, const char *operands, const char *results) {
  static bool fails;
  fails = false;
  ferry_function_options options = {.struct_size = sizeof options, .name = "f", .context = &fails};
  *(kind == FERRY_CALL_DEVICE ? &options.kernel : &options.callback) = echo;
  assert_ok(ferry_function_register(&options, &function));
  reserve(kind, operands, results);

  frame *call = rig_frame(kind == FERRY_CALL_DEVICE ? "ferry_device_call" : "ferry_host_callback");
  frame_set_string(call, "function", "f");
  frame_set_string(call, "operands", operands);
  frame_set_string(call, "results", results);
  add_item(&call->operands, operands);
  add_item(&call->results, results);
  if (kind == FERRY_CALL_DEFERRED) {
    frame_set_integer(call, "deferred", 1);
    assert_ok(call_without_making_anything(call));
    return;
  }
  char *status = add_status(call);
  assert_ok(call_without_making_anything(call));
  assert_status(status, FERRY_OK);
  fails = true;
  assert_ok(call_without_making_anything(call));
  assert_status(status, FERRY_DATA_LOSS);
}

static void a_host_callback_and_its_failure(void **state) {
  call_and_fail(FERRY_CALL_HOST, *state, *state);
}

static void a_deferred_callback(void **state) {
  call_and_fail(FERRY_CALL_DEFERRED, *state, "()");
}

static void a_device_call_and_its_failure(void **state) {
  call_and_fail(FERRY_CALL_DEVICE, *state, *state);
}

static frame *raise_frame(void) {
  frame *call = rig_frame("ferry_raise");
  frame_add(&call->operands, "u8[2,4]", rig_memory("\0\0\0\0\17bad", 8));
  return call;
}

static void a_raise(void **state) {
  (void)state;
  reserve(FERRY_CALL_HOST, "u8[2,4]", "()");
  assert_fails(call_without_making_anything(raise_frame()), FERRY_DATA_LOSS, "bad");
}

static void a_raise_with_no_reservation_does_without_pinned_memory(void **state) {
  (void)state;
  assert_fails(frame_call(raise_frame()), FERRY_DATA_LOSS, "bad");
  assert_int_equal(rig.standin->counters().pinned_allocations, 0);
  assert_int_equal(rig.standin->counters().streams_created, 0);
}

#define with_shape(test, index)                                                                    \
  cmocka_unit_test_prestate_setup_teardown(test, rig_setup, teardown, (void *)shapes[index])
#define with_each_shape(test) with_shape(test, 0), with_shape(test, 1), with_shape(test, 2)

int main(void) {
  // The callback is first, since the threads for large copies start only once in a process.
  const struct CMUnitTest tests[] = {
      with_each_shape(a_host_callback_and_its_failure),
      with_each_shape(a_deferred_callback),
      with_each_shape(a_device_call_and_its_failure),
      with_each_shape(a_write_and_its_failure),
      with_each_shape(a_read_and_its_failure),
      with_each_shape(a_try_read_and_the_end_of_its_feed),
      with_shape(a_raise, 0),
      with_shape(a_raise_with_no_reservation_does_without_pinned_memory, 0),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
