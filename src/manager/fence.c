#include "manager/fence.h"

#include <stdlib.h>

#include "base/numbers.h"

struct fy_fence {
  fy_fence *next_idle;
  ferry_device *device;
  fy_native_event *own_event;
  fy_native_event *borrowed_event; // Made when first needed.
  bool sleeps;
  fy_lane *lane;
  atomic_uint references;

  // These are used by fy_fence_then.
  fy_task task;
  void (*then)(void *context, ferry_error *error);
  void *context;
};

static void destroy_fence(fy_fence *fence) {
  ferry_device *device = fence->device;
  if (fence->own_event != NULL) {
    device->driver->event_destroy(device->context, fence->own_event);
  }
  if (fence->borrowed_event != NULL) {
    device->driver->event_destroy(device->context, fence->borrowed_event);
  }
  free(fence);
}

// Null when memory runs out.
static fy_fence *take_fence(fy_stream_lease *lease, bool sleeps) {
  ferry_device *device = lease->device;
  fy_lock(&device->mutex);
  fy_fence *fence = device->idle_fences[sleeps];
  if (fence != NULL) {
    device->idle_fences[sleeps] = fence->next_idle;
  }
  fy_unlock(&device->mutex);
  if (fence == NULL) {
    fence = calloc(1, sizeof *fence);
  }
  if (fence != NULL) {
    fence->device = device;
    fence->sleeps = sleeps;
    fence->lane = lease->lane;
    atomic_init(&fence->references, 1);
  }
  return fence;
}

static ferry_error *record(fy_fence *fence, fy_native_event **event, ferry_stream *stream) {
  ferry_device *device = fence->device;
  if (*event == NULL) {
    FY_TRY(device->driver->event_create(device->context, fence->sleeps, event));
  }
  return device->driver->event_record(device->context, *event, stream);
}

static ferry_error *queue_fence(fy_stream_lease *lease, fy_fence *fence, const fy_copy *downloads,
                                size_t count) {
  ferry_device *device = lease->device;
  ferry_stream *own_stream = lease->lane->stream;
  if (lease->is_borrowed) {
    FY_TRY(record(fence, &fence->borrowed_event, lease->stream));
    FY_TRY(device->driver->stream_wait(device->context, own_stream, fence->borrowed_event));
  }
  FY_TRY(fy_stream_copy(device, own_stream, FY_DEVICE_TO_HOST, downloads, count));
  return record(fence, &fence->own_event, own_stream);
}

static ferry_error *mark(fy_stream_lease *lease, bool sleeps, const fy_copy *downloads,
                         size_t count, fy_fence **out_fence) {
  fy_fence *fence = take_fence(lease, sleeps);
  ferry_error *error = fence ? queue_fence(lease, fence, downloads, count) : fy_out_of_memory();
  *out_fence = error ? NULL : fence;
  if (error == NULL) {
    return NULL;
  }

  // The work is already queued and cannot be recalled, so it is waited for here.
  ferry_error_destroy(error);
  error = fy_stream_lease_drain(lease);
  if (fence != NULL) {
    destroy_fence(fence);
  }
  if (error == NULL && count > 0) {
    error = fy_stream_copy(lease->device, lease->lane->stream, FY_DEVICE_TO_HOST, downloads, count);
    error = fy_error_first(error, fy_stream_lease_drain(lease));
  }
  return error;
}

ferry_error *fy_fence_record(fy_stream_lease *lease, bool sleeps, fy_fence **out_fence) {
  return mark(lease, sleeps, NULL, 0, out_fence);
}

ferry_error *fy_fence_record_downloads(fy_stream_lease *lease, const fy_copy *copies, size_t count,
                                       fy_fence **out_fence) {
  return mark(lease, true, copies, count, out_fence);
}

ferry_error *fy_fence_follow(fy_stream_lease *lease, fy_fence *fence) {
  ferry_device *device = lease->device;
  return fence ? device->driver->stream_wait(device->context, lease->stream, fence->own_event)
               : NULL;
}

fy_fence *fy_fence_retain(fy_fence *fence) {
  if (fence != NULL) {
    atomic_fetch_add(&fence->references, 1);
  }
  return fence;
}

void fy_fence_release(fy_fence *fence) {
  if (fence == NULL || atomic_fetch_sub(&fence->references, 1) != 1) {
    return;
  }
  ferry_device *device = fence->device;
  fy_lock(&device->mutex);
  fence->next_idle = device->idle_fences[fence->sleeps];
  device->idle_fences[fence->sleeps] = fence;
  fy_unlock(&device->mutex);
}

ferry_error *fy_fence_wait(fy_fence *fence) {
  if (fence == NULL) {
    return NULL;
  }
  ferry_device *device = fence->device;
  ferry_error *error = device->driver->event_synchronize(device->context, fence->own_event);
  if (error != NULL) {
    ferry_error_destroy(error);
    error = fy_stream_drain(device, fence->lane->stream);
  }
  fy_fence_release(fence);
  return error;
}

static void wait_then_call(fy_task *task) {
  fy_fence *fence = FY_CONTAINER_OF(task, fy_fence, task);
  fy_stream_lease lease = {.device = fence->device, .lane = fence->lane};
  void (*then)(void *, ferry_error *) = fence->then;
  void *context = fence->context;
  ferry_error *error = fy_fence_wait(fence);
  then(context, error);
  fy_stream_lease_close(&lease);
}

void fy_fence_then(fy_stream_lease *lease, fy_fence *fence,
                   void (*then)(void *context, ferry_error *error), void *context) {
  if (fence == NULL) {
    fy_stream_lease_close(lease);
    then(context, NULL);
    return;
  }
  fence->task.run = wait_then_call;
  fence->then = then;
  fence->context = context;
  fy_worker_post(lease->lane->worker, &fence->task);
  lease->lane = NULL;
}

void fy_fences_destroy(ferry_device *device) {
  for (size_t sleeps = 0; sleeps < FY_COUNT_OF(device->idle_fences); sleeps++) {
    while (device->idle_fences[sleeps] != NULL) {
      fy_fence *fence = device->idle_fences[sleeps];
      device->idle_fences[sleeps] = fence->next_idle;
      destroy_fence(fence);
    }
  }
}
