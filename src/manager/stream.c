#include "ferry/stream.h"

#include <string.h>

#include "manager/lease.h"
#include "platform/hold.h"

static ferry_error *check(ferry_device *device, ferry_stream *stream) {
  fy_stream_facts facts;
  return device->driver->stream_check(device->context, stream, &facts);
}

ferry_error *ferry_stream_create(ferry_device *device, ferry_stream **out_stream) {
  FY_REQUIRE(device);
  FY_REQUIRE(out_stream);
  FY_TRY(fy_fork_check());
  FY_TRY(device->driver->stream_create(device->context, false, out_stream));
  atomic_fetch_add(&device->references, 1);
  return NULL;
}

void ferry_stream_destroy(ferry_device *device, ferry_stream *stream) {
  if (device == NULL || stream == NULL || fy_in_forked_child) {
    return;
  }
  ferry_error_destroy(fy_stream_drain(device, stream));
  device->driver->stream_destroy(device->context, stream);
  atomic_fetch_sub(&device->references, 1);
}

ferry_error *ferry_stream_synchronize(ferry_device *device, ferry_stream *stream) {
  FY_REQUIRE(device);
  FY_REQUIRE(stream);
  FY_TRY(fy_fork_check());
  FY_TRY(check(device, stream));
  return device->driver->stream_synchronize(device->context, stream);
}

// A thread has one hold. A stream that is entered within another is checked at every use.
ferry_error *ferry_stream_enter(ferry_device *device, ferry_stream *stream) {
  FY_REQUIRE(device);
  FY_REQUIRE(stream);
  FY_TRY(fy_fork_check());
  if (fy_thread_hold.context == NULL && device->driver->hold != NULL) {
    return device->driver->hold(device->context, stream);
  }
  FY_TRY(check(device, stream));
  fy_thread_hold.depth += fy_thread_hold.context != NULL;
  return NULL;
}

void ferry_stream_leave(ferry_device *device, ferry_stream *stream) {
  fy_hold *hold = &fy_thread_hold;
  if (device == NULL || stream == NULL) {
    return;
  }
  if (hold->depth > 0) {
    hold->depth--;
  } else if (hold->context == device->context && hold->stream == stream) {
    device->driver->let_go(device->context);
  }
}

static ferry_error *fill(ferry_device *device, ferry_stream *stream, void *data, uint8_t value,
                         size_t bytes) {
  if (stream != NULL) {
    FY_TRY(check(device, stream));
    return device->driver->fill(device->context, stream, data, value, bytes);
  }
  if (fy_works_in_place(device, NULL)) {
    memset(data, value, bytes);
    return NULL;
  }
  fy_stream_lease lease;
  FY_TRY(fy_stream_lease_open(device, NULL, FY_HOST_TO_DEVICE, &lease));
  ferry_error *error = device->driver->fill(device->context, lease.stream, data, value, bytes);
  error = fy_error_first(error, fy_stream_lease_drain(&lease));
  fy_stream_lease_close(&lease);
  return error;
}

ferry_error *ferry_stream_fill(ferry_device *device, ferry_stream *stream, void *data,
                               uint8_t value, size_t bytes) {
  FY_REQUIRE(device);
  FY_TRY(fy_fork_check());
  if (bytes == 0) {
    return NULL;
  }
  FY_REQUIRE(data);
  ferry_error *error = fill(device, stream, data, value, bytes);
  return error ? fy_error_wrap(error, "filling %zu bytes on %s", bytes, device->label) : NULL;
}

ferry_error *ferry_stream_launch(ferry_device *device, ferry_stream *stream,
                                 void (*kernel)(void *context), void *context) {
  FY_REQUIRE(device);
  FY_REQUIRE(stream);
  FY_REQUIRE(kernel);
  FY_TRY(fy_fork_check());
  if (device->driver->launch == NULL) {
    return fy_error(FERRY_UNIMPLEMENTED,
                    "%s cannot run a host function as a kernel; launch through its driver",
                    device->label);
  }
  FY_TRY(check(device, stream));
  return device->driver->launch(device->context, stream, kernel, context);
}

ferry_error *ferry_stream_device_ordinal(ferry_manager *manager, ferry_stream *stream,
                                         int32_t *out_ordinal) {
  FY_REQUIRE(manager);
  FY_REQUIRE(stream);
  FY_REQUIRE(out_ordinal);
  FY_TRY(fy_fork_check());
  return manager->driver->stream_ordinal(manager->driver, stream, out_ordinal);
}
