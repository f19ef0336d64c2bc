#include "manager/fence.h"

#include <stdlib.h>

#include "base/numbers.h"

static void destroy_fence(fy_fence *fence) {
  ferry_device *device = fence->device;
  if (fence->for_threads != NULL) {
    device->driver->event_destroy(device->context, fence->for_threads);
  }
  if (fence->for_streams != NULL) {
    device->driver->event_destroy(device->context, fence->for_streams);
  }
  free(fence);
}

static fy_fence *take_idle_fence(ferry_device *device, bool sleeps) {
  fy_lock(&device->mutex);
  fy_fence *fence = device->idle_fences[sleeps];
  if (fence != NULL) {
    device->idle_fences[sleeps] = fence->next;
  }
  fy_unlock(&device->mutex);
  return fence;
}

// Null when memory runs out. An event that was made for one stream is not kept, since its context
// may not last.
static fy_fence *take_fence(const fy_stream_lease *lease, bool sleeps) {
  ferry_device *device = lease->device;
  bool is_reusable = !lease->facts.needs_own_events;
  fy_fence *fence = is_reusable ? take_idle_fence(device, sleeps) : NULL;
  if (fence == NULL) {
    fence = calloc(1, sizeof *fence);
  }
  if (fence != NULL) {
    fence->device = device;
    fence->sleeps = sleeps;
    fence->is_reusable = is_reusable;
    fence->covers_until = atomic_load(&device->backlog.added);
    atomic_init(&fence->references, 1);
  }
  return fence;
}

static ferry_error *record(const fy_fence *fence, fy_native_event **event, bool sleeps,
                           ferry_stream *stream) {
  ferry_device *device = fence->device;
  if (*event == NULL) {
    FY_TRY(device->driver->event_create(device->context, fence->is_reusable ? NULL : stream, sleeps,
                                        event));
  }
  return device->driver->event_record(device->context, *event, stream);
}

// The event for threads comes last, so that once it is complete both can be recorded again.
static ferry_error *queue_fence(const fy_stream_lease *lease, fy_fence *fence) {
  ferry_device *device = lease->device;
  const fy_capabilities *capabilities = &device->driver->capabilities;
  bool is_relayed = lease->is_borrowed && fence->sleeps && !capabilities->events_outlive_streams;
  fence->has_event_for_followers = lease->is_followed && capabilities->host_waits_lock_events;
  ferry_stream *stream = lease->stream;
  if (is_relayed || fence->has_event_for_followers) {
    FY_TRY(record(fence, &fence->for_streams, false, stream));
  }
  if (is_relayed) {
    stream = lease->lane->stream;
    FY_TRY(device->driver->stream_wait(device->context, stream, fence->for_streams));
  }
  return record(fence, &fence->for_threads, fence->sleeps, stream);
}

ferry_error *fy_fence_record(fy_stream_lease *lease, bool sleeps, fy_fence **out_fence) {
  fy_fence *fence = take_fence(lease, sleeps);
  ferry_error *error = fence ? queue_fence(lease, fence) : fy_out_of_memory();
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
  return error;
}

ferry_error *fy_fence_follow(fy_stream_lease *lease, fy_fence *fence) {
  if (fence == NULL) {
    return NULL;
  }
  ferry_device *device = lease->device;
  fy_native_event *event = fence->has_event_for_followers ? fence->for_streams : fence->for_threads;
  return device->driver->stream_wait(device->context, lease->stream, event);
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
  if (!fence->is_reusable) {
    destroy_fence(fence);
    return;
  }
  ferry_device *device = fence->device;
  fy_lock(&device->mutex);
  fence->next = device->idle_fences[fence->sleeps];
  device->idle_fences[fence->sleeps] = fence;
  fy_unlock(&device->mutex);
}

ferry_error *fy_fence_wait(fy_fence *fence) {
  if (fence == NULL) {
    return NULL;
  }
  ferry_error *error = fy_await_work(fence->device, NULL, fence->for_threads);
  fy_fence_release(fence);
  return error;
}

static void wait_then_call(fy_task *task) {
  fy_fence *fence = FY_CONTAINER_OF(task, fy_fence, task);
  fy_lane *lane = fence->lane;
  fy_then_fn *then = fence->then;
  void *context = fence->context;
  ferry_error *error = fy_fence_wait(fence);
  then(context, error);
  fy_lane_release(lane);
}

void fy_fence_then(fy_stream_lease *lease, fy_fence *fence, fy_then_fn *then, void *context) {
  if (fence == NULL) {
    fy_stream_lease_close(lease);
    then(context, NULL);
    return;
  }
  fence->lane = lease->lane;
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
      device->idle_fences[sleeps] = fence->next;
      destroy_fence(fence);
    }
  }
}
