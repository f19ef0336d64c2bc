// How the GPU back ends treat the driver and the calling thread, as seen by a stand-in.
#include "base/fixtures.h"
#include "base/numbers.h"
#include "platform/gpu.h"
#include "platform/rig.h"
#include "support/failing_malloc.h"

static bool is_cuda(void) {
  return driver->platform == FERRY_PLATFORM_CUDA;
}

typedef struct belongings {
  fy_context *context;
  ferry_stream *stream;
  fy_native_event *event;
  uint8_t *device;
  uint8_t *pinned;
} belongings;

enum {
  BYTES = 256,
};

static ferry_error *acquire_and_use(belongings *own) {
  FY_TRY(driver->open(driver, RIG_ORDINAL, &own->context));
  FY_TRY(driver->stream_create(own->context, true, &own->stream));
  FY_TRY(driver->event_create(own->context, NULL, false, &own->event));
  FY_TRY(driver->device_allocate(own->context, BYTES, (void **)&own->device));
  FY_TRY(driver->pinned_allocate(own->context, BYTES, (void **)&own->pinned));
  int32_t ordinal = -1;
  FY_TRY(driver->stream_ordinal(driver, own->stream, &ordinal));
  FY_TRY(driver->stream_check(own->context, own->stream, &(fy_stream_facts){0}));
  FY_TRY(driver->fill(own->context, own->stream, own->device, 0, BYTES));
  fy_copy halves[] = {{own->pinned, own->device, BYTES / 2},
                      {own->pinned + BYTES / 2, own->device + BYTES / 2, BYTES / 2}};
  FY_TRY(driver->copy(own->context, own->stream, FY_DEVICE_TO_HOST, halves, 2));
  FY_TRY(driver->event_record(own->context, own->event, own->stream));
  FY_TRY(driver->stream_wait(own->context, stream, own->event));
  FY_TRY(driver->event_synchronize(own->context, own->event));
  FY_TRY(driver->stream_synchronize(own->context, stream));
  assert_int_equal(ordinal, RIG_ORDINAL);
  assert_memory_equal(own->pinned, (uint8_t[BYTES]){0}, BYTES);
  return NULL;
}

// Leaves the stand-in's leak check and its record of misuse to judge the cleanup.
static ferry_error *use_every_primitive(void) {
  belongings own = {0};
  ferry_error *error = acquire_and_use(&own);
  if (own.stream != NULL) {
    error = fy_error_first(error, driver->stream_synchronize(own.context, own.stream));
  }
  if (own.pinned != NULL) {
    driver->pinned_free(own.context, own.pinned, BYTES);
  }
  if (own.device != NULL) {
    driver->device_free(own.context, own.device, BYTES);
  }
  if (own.event != NULL) {
    driver->event_destroy(own.context, own.event);
  }
  if (own.stream != NULL) {
    driver->stream_destroy(own.context, own.stream);
  }
  if (own.context != NULL) {
    driver->close(own.context);
  }
  standin->check_restored();
  return error;
}

static void the_driver_is_described(void **state) {
  (void)state;
  char version[32];
  standin_personality personality = standin->personality();
  (void)snprintf(version, sizeof version, "%d.%d", personality.major, personality.minor);
  assert_string_equal(driver->version, version);
  assert_int_equal(driver->device_count, standin->settings().devices);
  assert_int_equal(context->memory_bytes, standin->settings().device_bytes);
  fy_context *absent = NULL;
  assert_fails(driver->open(driver, 2, &absent), FERRY_INVALID_ARGUMENT, "device 2", "shows 2");
}

static void whatever_was_current_is_current_again(void **state) {
  (void)state;
  const int currents[] = {0, RIG_ORDINAL, STANDIN_FOREIGN_CONTEXT, STANDIN_NO_CONTEXT};
  for (size_t i = 0; i < FY_COUNT_OF(currents); i++) {
    standin->set_current(currents[i]);
    assert_ok(use_every_primitive());
  }
}

static uint64_t calls_for_one_upload(int current) {
  standin->set_current(current);
  standin->clear_counters();
  assert_ok(rig_upload(0, 1));
  return standin->counters().calls;
}

static void a_copy_makes_no_needless_call(void **state) {
  (void)state;
  assert_int_equal(calls_for_one_upload(RIG_ORDINAL), 2);
  assert_int_equal(calls_for_one_upload(STANDIN_NO_CONTEXT), 4);
}

static void only_an_event_that_sleeps_blocks(void **state) {
  (void)state;
  fy_native_event *events[] = {event, NULL};
  assert_ok(driver->event_create(context, NULL, false, &events[1]));
  standin->clear_counters();
  for (size_t spinning = 0; spinning < 2; spinning++) {
    assert_ok(driver->event_record(context, events[spinning], stream));
    assert_ok(driver->event_synchronize(context, events[spinning]));
    assert_int_equal(standin->counters().spinning_waits, spinning);
  }
  driver->event_destroy(context, events[1]);
}

static void memory_that_others_pinned_is_pinned(void **state) {
  (void)state;
  const size_t sizes[] = {BYTES, ((size_t)4 << 30) + 4096};
  for (size_t i = 0; i < FY_COUNT_OF(sizes); i++) {
    uint8_t *theirs = standin->pinned_allocate(sizes[i]);
    assert_true(driver->is_pinned(context, theirs, sizes[i]));
    assert_true(driver->is_pinned(context, theirs + sizes[i] - 1, 1));
    assert_false(driver->is_pinned(context, theirs, sizes[i] + 1));
    standin->release(theirs);
  }
}

static fy_gpu_status (*ask_the_driver)(unsigned, fy_gpu_attribute *, void **, fy_gpu_address);

static fy_gpu_status give_another_device_address(unsigned count, fy_gpu_attribute *attributes,
                                                 void **results, fy_gpu_address address) {
  fy_gpu_status status = ask_the_driver(count, attributes, results, address);
  for (unsigned i = 0; i < count; i++) {
    if (attributes[i] == FY_CUDA_ATTRIBUTE_DEVICE_ADDRESS) {
      *(uintptr_t *)results[i] += FY_MIB;
    }
  }
  return status;
}

static void memory_that_a_batch_could_not_reach_is_staged(void **state) {
  (void)state;
  fy_gpu_api *api = &FY_CONTAINER_OF(driver, fy_gpu, driver)->api;
  ask_the_driver = api->pointer_attributes.call;
  api->pointer_attributes.call = give_another_device_address;
  bool is_direct = driver->is_pinned(context, pinned_memory, BYTES);
  api->pointer_attributes.call = ask_the_driver;
  assert_int_equal(is_direct, !standin->personality().has_batch_copy);
}

static void a_capturing_stream_is_refused_and_unharmed(void **state) {
  (void)state;
  ferry_stream *borrowed = standin->stream_create(RIG_ORDINAL);
  standin->begin_capture(borrowed, STANDIN_CAPTURE_THREAD_LOCAL);
  assert_fails(driver->stream_check(context, borrowed, &(fy_stream_facts){0}),
               FERRY_FAILED_PRECONDITION, "being captured");
  assert_true(standin->end_capture(borrowed));
  assert_ok(driver->stream_check(context, borrowed, &(fy_stream_facts){0}));
  standin->stream_destroy(borrowed);
}

static void a_global_capture_elsewhere_survives(void **state) {
  (void)state;
  ferry_stream *captured = standin->stream_create(RIG_ORDINAL);
  standin->begin_capture(captured, STANDIN_CAPTURE_GLOBAL);
  assert_ok(use_every_primitive());
  assert_true(standin->end_capture(captured));
  standin->stream_destroy(captured);
}

static void a_failure_names_the_call_and_passes(void **state) {
  (void)state;
  standin->set_current(RIG_ORDINAL);
  standin->fail_call(2, 1);
  assert_fails(rig_upload(0, 12), FERRY_INVALID_ARGUMENT, "12 bytes to the device", "device 1",
               is_cuda() ? "cuMemcpyHtoDAsync failed with CUDA_ERROR_INVALID_VALUE (1)"
                         : "hipMemcpyHtoDAsync failed with hipErrorInvalidValue (1)");
  assert_ok(rig_upload(0, 12));
  standin->set_current(STANDIN_NO_CONTEXT);
}

static void any_one_call_may_fail(void **state) {
  (void)state;
  captured_log log = {0};
  ferry_log_set_hook(capture_warning, &log);
  int errors = 0;
  uint64_t n = 0;
  do {
    standin->clear_counters();
    standin->fail_call(++n, 0);
    ferry_error *error = use_every_primitive();
    if (error != NULL) {
      errors++;
      assert_contains(ferry_error_message(error), " failed with ");
      ferry_error_destroy(error);
    }
  } while (standin->counters().injected_failures > 0);
  standin->fail_call(0, 0);
  ferry_log_set_hook(NULL, NULL);
  assert_true(errors > 0 && log.count > 0);
  assert_contains(log.last, "while cleaning up");
}

static void assert_finished_by(int status, ferry_code code, const char *number) {
  captured_log log = {0};
  ferry_log_set_hook(capture_warning, &log);
  assert_ok(rig_upload(0, RIG_BYTES));
  standin->fault(0, status);
  assert_fails(driver->stream_synchronize(context, stream), code, "no longer be used", number);
  assert_fails(fy_cancel_reason(&context->fault), code, number);

  standin->clear_counters();
  void *data = NULL;
  assert_fails(rig_download(0, 1), code, number);
  assert_fails(driver->device_allocate(context, 1, &data), code, number);
  assert_fails(driver->event_record(context, event, stream), code, number);
  assert_fails(driver->stream_check(context, stream, &(fy_stream_facts){0}), code, number);
  assert_false(driver->is_pinned(context, pinned_memory, 1));
  assert_int_equal(standin->counters().calls, 0);

  assert_int_equal(rig_close(NULL), 0);
  ferry_log_set_hook(NULL, NULL);
  assert_int_equal(log.count, 0);
}

static void a_lasting_fault_is_latched(void **state) {
  rig_open(state);
  assert_finished_by(STANDIN_ILLEGAL_ADDRESS, FERRY_INTERNAL, "(700)");
}

static void a_driver_that_has_shut_down_is_left_quietly(void **state) {
  rig_open(state);
  assert_finished_by(STANDIN_DEINITIALIZED, FERRY_UNAVAILABLE, "(4)");
}

static bool is_latched(int status) {
  fy_context *own = NULL;
  assert_ok(driver->open(driver, RIG_ORDINAL, &own));
  standin->fail_call(1, status);
  ferry_error *error = driver->fill(own, stream, device_memory, 0, 1);
  assert_non_null(error);
  ferry_error_destroy(error);
  bool latched = atomic_load(&own->fault.reason) != NULL;
  driver->close(own);
  return latched;
}

static void only_lasting_faults_are_latched(void **state) {
  (void)state;
  const int lasting[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  const int passing[] = {1, 2, 400, 701, 713, 720, 801, 900, 999};
  for (size_t i = 0; i < FY_COUNT_OF(lasting); i++) {
    assert_true(is_latched(lasting[i]));
  }
  for (size_t i = 0; i < FY_COUNT_OF(passing); i++) {
    assert_false(is_latched(passing[i]));
  }
}

static void upload_bytes_singly(size_t count) {
  fy_copy copies[100];
  for (size_t i = 0; i < count; i++) {
    copies[i] = (fy_copy){device_memory + i, pinned_memory + i, 1};
  }
  standin->clear_counters();
  assert_ok(driver->copy(context, stream, FY_HOST_TO_DEVICE, copies, count));
  assert_int_equal(standin->counters().copy_submissions, count);
}

static void a_batch_that_cannot_be_made_goes_singly(void **state) {
  (void)state;
  if (!standin->personality().has_batch_copy) {
    upload_bytes_singly(100);
  } else {
    standin->fail_call(3, 801);
    upload_bytes_singly(2);
    upload_bytes_singly(2);
  }
}

// The stand-in reports a child's calls to the parent, as violations.
static bool is_kept_from_the_driver(void *unused) {
  (void)unused;
  const fy_driver *again = NULL;
  ferry_error *loading = fy_driver_load(driver->platform, &again);
  ferry_error *copying = rig_upload(0, 1);
  driver->pinned_free(context, pinned_memory, RIG_BYTES);
  return ferry_error_code(loading) == FERRY_FAILED_PRECONDITION &&
         ferry_error_code(copying) == FERRY_FAILED_PRECONDITION;
}

static void a_forked_child_makes_no_call(void **state) {
  (void)state;
  assert_true(holds_in_child(is_kept_from_the_driver, NULL));
}

// This has to run first, while no driver is loaded.
static void a_failed_load_is_tried_again(void **state) {
  (void)state;
  ferry_platform platform = rig_platform();
  ferry_error *error = NULL;
  malloc_fail_after(1);
  assert_fails(fy_driver_load(platform, &driver), FERRY_RESOURCE_EXHAUSTED, "out of host memory");
  for (uint64_t n = 1;; n++) {
    standin->fail_call(n, 100);
    error = fy_driver_load(platform, &driver);
    if (error == NULL) {
      break;
    }
    assert_null(driver);
    assert_fails(error, FERRY_UNAVAILABLE, "no device for", "(100)");
  }
  standin->fail_call(0, 0);
  assert_true(standin->counters().injected_failures >= 4);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_failed_load_is_tried_again),
      rig_test(the_driver_is_described),
      rig_test(whatever_was_current_is_current_again),
      rig_test(a_copy_makes_no_needless_call),
      rig_test(only_an_event_that_sleeps_blocks),
      rig_test(memory_that_others_pinned_is_pinned),
      rig_test(memory_that_a_batch_could_not_reach_is_staged),
      rig_test(a_capturing_stream_is_refused_and_unharmed),
      rig_test(a_global_capture_elsewhere_survives),
      rig_test(a_failure_names_the_call_and_passes),
      rig_test(any_one_call_may_fail),
      rig_test(only_lasting_faults_are_latched),
      rig_test(a_batch_that_cannot_be_made_goes_singly),
      rig_test(a_forked_child_makes_no_call),
      cmocka_unit_test(a_lasting_fault_is_latched),
      cmocka_unit_test(a_driver_that_has_shut_down_is_left_quietly),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
