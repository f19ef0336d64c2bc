// Reading a few bytes from a program's thread, which may not allocate.
#include <string.h>

#include "callback/calls.h"
#include "manager/lease.h"

static ferry_error *copy_and_wait(ferry_device *device, ferry_stream *stream, const fy_copy *copy) {
  fy_stream_facts facts;
  FY_TRY(device->driver->stream_check(device->context, stream, &facts));
  ferry_error *error = fy_stream_copy(device, stream, FY_DEVICE_TO_HOST, copy, 1);
  return fy_error_first(error, fy_stream_drain(device, stream));
}

// It does not wait for the staging of earlier calls, since that would tie it to deferred ones.
static ferry_error *fetch(ferry_device *device, ferry_stream *stream, void *host, const void *data,
                          size_t bytes) {
  fy_calls *calls;
  FY_TRY(fy_calls_of(device, &calls));
  ferry_block *block = fy_reservation_acquire_optional(&calls->memory[FERRY_SCRATCH_PINNED],
                                                       &(fy_allocation){0}, bytes);
  if (block == NULL) {
    return copy_and_wait(device, stream, &(fy_copy){host, data, bytes});
  }
  ferry_error *error =
      copy_and_wait(device, stream, &(fy_copy){ferry_block_data(block), data, bytes});
  if (error == NULL) {
    memcpy(host, ferry_block_data(block), bytes);
  }
  ferry_block_release(block);
  return error;
}

ferry_error *ferry_calls_fetch(ferry_device *device, ferry_stream *stream, void *host,
                               const void *data, size_t bytes) {
  FY_REQUIRE(device);
  FY_REQUIRE(host);
  FY_REQUIRE(data);
  FY_TRY(fy_fork_check());
  if (fy_works_in_place(device, stream)) {
    memcpy(host, data, bytes);
    return NULL;
  }
  FY_REQUIRE(stream);
  ferry_error *error = bytes > 0 ? fetch(device, stream, host, data, bytes) : NULL;
  return error ? fy_error_wrap(error, "fetching %zu bytes from %s", bytes, device->label) : NULL;
}
