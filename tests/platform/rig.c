#include "platform/rig.h"

#include <semaphore.h>

#include "support/platform.h"

const standin_controls *standin;
const fy_driver *driver;
fy_context *context;
ferry_stream *stream;
fy_native_event *event;
uint8_t *device_memory;
uint8_t *pinned_memory;

static sem_t resumed;

ferry_platform rig_platform(void) {
  standin = standin_open();
  return platform_under_test();
}

int rig_open(void **state) {
  (void)state;
  assert_ok(fy_driver_load(rig_platform(), &driver));
  assert_ok(driver->open(driver, RIG_ORDINAL, &context));
  assert_ok(driver->stream_create(context, true, &stream));
  assert_ok(driver->event_create(context, NULL, true, &event));
  assert_ok(driver->device_allocate(context, RIG_BYTES, (void **)&device_memory));
  assert_ok(driver->pinned_allocate(context, RIG_BYTES, (void **)&pinned_memory));
  return sem_init(&resumed, 0, 0);
}

static int report_violations(void) {
  standin->check_leaks();
  standin->check_restored();
  standin_violation violations[8];
  size_t count = standin->take_violations(violations, 8);
  for (size_t i = 0; i < count && i < 8; i++) {
    print_error("violation: %s\n", violations[i].message);
  }
  standin->reset();
  return count == 0 ? 0 : -1;
}

int rig_close(void **state) {
  (void)state;
  ferry_error_destroy(driver->stream_synchronize(context, stream));
  driver->pinned_free(context, pinned_memory, RIG_BYTES);
  driver->device_free(context, device_memory, RIG_BYTES);
  driver->event_destroy(context, event);
  driver->stream_destroy(context, stream);
  driver->close(context);
  sem_destroy(&resumed);
  return standin != NULL ? report_violations() : 0;
}

ferry_error *rig_upload(size_t offset, size_t bytes) {
  fy_copy copy = {device_memory + offset, pinned_memory + offset, bytes};
  return driver->copy(context, stream, FY_HOST_TO_DEVICE, &copy, 1);
}

ferry_error *rig_download(size_t offset, size_t bytes) {
  fy_copy copy = {pinned_memory + offset, device_memory + offset, bytes};
  return driver->copy(context, stream, FY_DEVICE_TO_HOST, &copy, 1);
}

static void wait_for_resume(void *unused) {
  (void)unused;
  sem_wait(&resumed);
}

void rig_stall(ferry_stream *stalled) {
  if (standin != NULL) {
    standin->stall(stalled);
  } else {
    assert_ok(driver->launch(context, stalled, wait_for_resume, NULL));
  }
}

void rig_resume(ferry_stream *stalled) {
  if (standin != NULL) {
    standin->resume(stalled);
  } else {
    sem_post(&resumed);
  }
}
