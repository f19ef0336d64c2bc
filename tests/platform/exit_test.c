// Returns from main with one thread busy in a stand-in driver and another blocked there. The checks
// run in an exit handler that comes after ferry's, as the driver's own would.
#include <stdlib.h>

#include "base/fixtures.h"
#include "base/numbers.h"
#include "platform/gpu.h"
#include "platform/rig.h"

static ferry_stream *stalled;
static pthread_t busy_thread;
static pthread_t blocked_thread;
static ferry_error *busy_error;
static captured_log seen;

// The stand-in objects only to the exiting thread's calls. This one, which a blocked thread would
// make next, is counted here.
static fy_gpu_status (*exchange_capture_mode)(fy_gpu_capture_mode *);
static atomic_int exchanges;

static fy_gpu_status count_exchange(fy_gpu_capture_mode *mode) {
  exchanges++;
  return exchange_capture_mode(mode);
}

static void start_counting_exchanges(void) {
  fy_gpu_api *api = &FY_CONTAINER_OF(driver, fy_gpu, driver)->api;
  exchange_capture_mode = api->exchange_capture_mode.call;
  api->exchange_capture_mode.call = count_exchange;
}

// A thread that exit caught in a call cannot have its context put back, and that is no misuse.
static void *end_thread(void) {
  standin->set_current(STANDIN_NO_CONTEXT);
  return NULL;
}

static void *work_until_refused(void *unused) {
  (void)unused;
  while (busy_error == NULL) {
    busy_error = rig_upload(0, 1);
    busy_error = fy_error_first(busy_error, driver->stream_synchronize(context, stream));
  }
  return end_thread();
}

static void *wait_for_stalled_stream(void *unused) {
  (void)unused;
  ferry_error_destroy(driver->stream_synchronize(context, stalled));
  return end_thread();
}

static void no_call_starts_during_exit(void **state) {
  (void)state;
  join_thread(busy_thread);
  assert_fails(busy_error, FERRY_UNAVAILABLE, "no longer");

  int before = exchanges;
  assert_true(before > 0);
  rig_resume(stalled);
  join_thread(blocked_thread);
  assert_int_equal(exchanges, before);

  fy_context *other = NULL;
  int32_t ordinal = -1;
  assert_fails(driver->open(driver, 0, &other), FERRY_UNAVAILABLE, "exiting");
  assert_fails(driver->stream_ordinal(driver, stream, &ordinal), FERRY_UNAVAILABLE, "exiting");
  driver->pinned_free(context, pinned_memory, RIG_BYTES);
  driver->stream_destroy(context, stalled);
  driver->close(context);
  assert_int_equal(standin->take_violations(NULL, 0), 0);
  assert_int_equal(seen.count, 0);
}

static void check_during_exit(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(no_call_starts_during_exit)};
  if (cmocka_run_group_tests(tests, NULL, NULL) != 0) {
    _exit(EXIT_FAILURE);
  }
}

int main(void) {
  rig_platform();
  assert_int_equal(atexit(check_during_exit), 0);
  ferry_log_set_hook(capture_warning, &seen);
  rig_open(NULL);
  start_counting_exchanges();
  assert_ok(driver->stream_create(context, true, &stalled));
  rig_stall(stalled);
  blocked_thread = start_thread(wait_for_stalled_stream, NULL);
  standin->await_blocked(1);
  busy_thread = start_thread(work_until_refused, NULL);
  return EXIT_SUCCESS;
}
