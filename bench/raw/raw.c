#include "raw/raw.h"

#include <stdlib.h>

#include "harness.h"
#include "raw/api.h"

enum {
  PORTABLE = 1, // Pinned for every device.
  NO_DEVICE = -1,
};

struct raw_device {
  raw_api api;
  int ordinal;
  int cuda_device;
  void *cuda_context;
};

// A process benchmarks one GPU platform, and ferry leaves a thread's device as it found it.
static _Thread_local int current_ordinal = NO_DEVICE;

static void check(int status, const char *action) {
  if (status != RAW_SUCCESS) {
    fail("the driver could not %s: its error is %d", action, status);
  }
}

static void make_current(const raw_api *api, void *cuda_context, int ordinal) {
  if (api->set_context != NULL) {
    check(api->set_context(cuda_context), "set the current context");
  } else if (api->set_device != NULL) {
    check(api->set_device(ordinal), "set the current device");
  }
}

static const raw_api *use(const raw_device *device) {
  if (current_ordinal != device->ordinal) {
    make_current(&device->api, device->cuda_context, device->ordinal);
    current_ordinal = device->ordinal;
  }
  return &device->api;
}

raw_device *raw_open(ferry_platform platform, int32_t ordinal) {
  raw_device *device = allocate(sizeof *device);
  device->ordinal = ordinal;
  device->api = platform == FERRY_PLATFORM_CUDA   ? raw_cuda_api()
                : platform == FERRY_PLATFORM_ROCM ? raw_hip_api()
                                                  : raw_host_api();
  if (platform == FERRY_PLATFORM_CUDA) {
    check(device->api.get_device(&device->cuda_device, ordinal), "find the device");
    check(device->api.retain_context(&device->cuda_context, device->cuda_device),
          "open the device");
  }
  use(device);
  return device;
}

void raw_leave(const raw_device *device) {
  make_current(&device->api, NULL, 0);
  current_ordinal = NO_DEVICE;
}

void raw_close(raw_device *device) {
  raw_leave(device);
  if (device->cuda_context != NULL) {
    check(device->api.release_context(device->cuda_device), "close the device");
  }
  free(device);
}

void *raw_allocate(const raw_device *device, size_t bytes) {
  void *data = NULL;
  check(use(device)->allocate(&data, bytes), "allocate device memory");
  return data;
}

void raw_free(const raw_device *device, void *data) {
  check(use(device)->free(data), "free device memory");
}

static bool has_pinned(int status) {
  if (status != RAW_OUT_OF_MEMORY) {
    check(status, "pin memory");
  }
  return status == RAW_SUCCESS;
}

void *raw_allocate_pinned(const raw_device *device, size_t bytes) {
  void *data = NULL;
  return has_pinned(use(device)->allocate_pinned(&data, bytes, PORTABLE)) ? data : NULL;
}

void raw_free_pinned(const raw_device *device, void *data, size_t bytes) {
  if (device->api.unlock != NULL) {
    raw_unregister(device, data, bytes);
  }
  check(use(device)->free_pinned(data), "free pinned memory");
}

bool raw_register(const raw_device *device, void *data, size_t bytes) {
  return has_pinned(use(device)->register_memory(data, bytes, PORTABLE));
}

void raw_unregister(const raw_device *device, void *data, size_t bytes) {
  const raw_api *api = use(device);
  check(api->unlock != NULL ? api->unlock(data, bytes) : api->unregister_memory(data),
        "unpin memory");
}

void raw_queue_copy(const raw_device *device, ferry_stream *stream, raw_direction direction,
                    void *to, const void *from, size_t bytes) {
  check(use(device)->copy[direction](to, from, bytes, stream), "queue a copy");
}

void raw_synchronize(const raw_device *device, ferry_stream *stream) {
  check(use(device)->synchronize(stream), "wait for a stream");
}

raw_event *raw_event_create(const raw_device *device) {
  raw_event *event = NULL;
  check(use(device)->event_create(&event, 0), "make an event");
  return event;
}

void raw_event_destroy(const raw_device *device, raw_event *event) {
  check(use(device)->event_destroy(event), "destroy an event");
}

void raw_event_record(const raw_device *device, raw_event *event, ferry_stream *stream) {
  check(use(device)->event_record(event, stream), "record an event");
}

int64_t raw_elapsed_ns(const raw_device *device, raw_event *start, raw_event *end) {
  float ms = 0;
  check(use(device)->elapsed_ms(&ms, start, end), "time two events");
  return (int64_t)((double)ms * 1e6);
}
