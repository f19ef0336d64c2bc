#include "transfer/route.h"

#include <stdlib.h>

#include "base/numbers.h"

enum {
  DRAIN_ATTEMPTS = 3
};

typedef enum lane_role {
  LANE_UPLOAD,
  LANE_DOWNLOAD,
  LANE_RELAY,
} lane_role;

// Lanes live as long as their device.
struct fy_lane {
  fy_lane *next;
  lane_role role;
  ferry_stream *stream;
  fy_worker *worker;
  ferry_stream *follows; // The borrowed stream of a relay's routes. Guarded, as `routes` is.
  size_t routes;
};

struct fy_fence {
  fy_fence *next_idle;
  ferry_device *device;
  fy_native_event *own_event;
  fy_native_event *borrowed_event; // Made when first needed.
  bool sleeps;
  fy_lane *lane;
  atomic_uint holders;

  // For fy_route_then.
  fy_task task;
  void (*then)(void *context, ferry_error *error);
  void *context;
};

static ferry_error *create_lane(ferry_device *device, lane_role role, fy_lane **out_lane) {
  static const char *const thread_names[] = {"ferry-upload", "ferry-download", "ferry-relay"};
  fy_lane *lane = calloc(1, sizeof *lane);
  if (lane == NULL) {
    return fy_out_of_memory();
  }
  lane->role = role;
  ferry_error *error = fy_worker_create(thread_names[role], &lane->worker);
  if (error == NULL) {
    error = device->driver->stream_create(device->context, &lane->stream);
  }
  if (error != NULL) {
    fy_worker_destroy(lane->worker);
    free(lane);
    return error;
  }
  *out_lane = lane;
  return NULL;
}

// Adds `spare`, which may be null, then leases the stream's own lane or else an idle one.
static fy_lane *lease_lane(ferry_device *device, lane_role role, ferry_stream *follows,
                           fy_lane *spare) {
  fy_lock(&device->mutex);
  fy_lane **link = &device->lanes;
  while (spare != NULL && *link != NULL) {
    link = &(*link)->next;
  }
  if (spare != NULL) {
    *link = spare;
  }
  fy_lane *chosen = NULL;
  for (fy_lane *lane = device->lanes; lane != NULL; lane = lane->next) {
    if (lane->role == role && lane->follows == follows) {
      chosen = lane;
      break;
    }
    if (lane->role == role && lane->routes == 0 && chosen == NULL) {
      chosen = lane;
    }
  }
  if (chosen != NULL) {
    chosen->follows = follows;
    chosen->routes++;
  }
  fy_unlock(&device->mutex);
  return chosen;
}

ferry_error *fy_route_open(ferry_device *device, ferry_stream *stream, fy_direction direction,
                           fy_route *out_route) {
  lane_role role = direction == FY_HOST_TO_DEVICE ? LANE_UPLOAD : LANE_DOWNLOAD;
  if (stream != NULL) {
    FY_TRY(device->driver->stream_check(device->context, stream));
    role = LANE_RELAY;
  }
  fy_lane *lane = lease_lane(device, role, stream, NULL);
  while (lane == NULL) {
    fy_lane *spare = NULL;
    FY_TRY(create_lane(device, role, &spare));
    lane = lease_lane(device, role, stream, spare);
  }
  *out_route = (fy_route){
      .device = device,
      .stream = stream ? stream : lane->stream,
      .lane = lane,
      .is_borrowed = stream != NULL,
  };
  return NULL;
}

static void return_lane(ferry_device *device, fy_lane *lane) {
  fy_lock(&device->mutex);
  lane->routes--;
  fy_unlock(&device->mutex);
}

void fy_route_close(fy_route *route) {
  if (route->lane != NULL) {
    return_lane(route->device, route->lane);
    route->lane = NULL;
  }
}

ferry_error *fy_stream_drain(ferry_device *device, ferry_stream *stream) {
  ferry_error *error = NULL;
  for (int attempt = 0; attempt < DRAIN_ATTEMPTS; attempt++) {
    ferry_error_destroy(error);
    error = device->driver->stream_synchronize(device->context, stream);
    if (error == NULL) {
      return NULL;
    }
  }
  // Nothing can say when this device's copies end, so it must not be given any more.
  fy_cancel_latch(&device->context->fault, fy_error_share(error));
  return error;
}

static ferry_error *drain_route(fy_route *route) {
  ferry_error *error = fy_stream_drain(route->device, route->stream);
  if (route->is_borrowed) {
    error = fy_error_first(error, fy_stream_drain(route->device, route->lane->stream));
  }
  return error;
}

ferry_error *fy_route_abandon(fy_route *route, ferry_error *error) {
  return fy_error_first(error, drain_route(route));
}

static ferry_error *copy_on(ferry_device *device, ferry_stream *stream, fy_direction direction,
                            const fy_copy *copies, size_t count) {
  return count == 0 ? NULL
                    : device->driver->copy(device->context, stream, direction, copies, count);
}

ferry_error *fy_route_copy(fy_route *route, fy_direction direction, const fy_copy *copies,
                           size_t count) {
  return copy_on(route->device, route->stream, direction, copies, count);
}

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
static fy_fence *take_fence(fy_route *route, bool sleeps) {
  ferry_device *device = route->device;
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
    fence->lane = route->lane;
    atomic_init(&fence->holders, 1);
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

static ferry_error *queue_fence(fy_route *route, fy_fence *fence, const fy_copy *downloads,
                                size_t count) {
  ferry_device *device = route->device;
  ferry_stream *own_stream = route->lane->stream;
  if (route->is_borrowed) {
    FY_TRY(record(fence, &fence->borrowed_event, route->stream));
    FY_TRY(device->driver->stream_wait(device->context, own_stream, fence->borrowed_event));
  }
  FY_TRY(copy_on(device, own_stream, FY_DEVICE_TO_HOST, downloads, count));
  return record(fence, &fence->own_event, own_stream);
}

static ferry_error *mark(fy_route *route, bool sleeps, const fy_copy *downloads, size_t count,
                         fy_fence **out_fence) {
  fy_fence *fence = take_fence(route, sleeps);
  ferry_error *error = fence ? queue_fence(route, fence, downloads, count) : fy_out_of_memory();
  *out_fence = error ? NULL : fence;
  if (error == NULL) {
    return NULL;
  }

  // The work is already queued and cannot be recalled, so see it through.
  ferry_error_destroy(error);
  error = drain_route(route);
  if (fence != NULL) {
    destroy_fence(fence);
  }
  if (error == NULL && count > 0) {
    error = copy_on(route->device, route->lane->stream, FY_DEVICE_TO_HOST, downloads, count);
    error = fy_error_first(error, drain_route(route));
  }
  return error;
}

ferry_error *fy_route_mark(fy_route *route, bool sleeps, fy_fence **out_fence) {
  return mark(route, sleeps, NULL, 0, out_fence);
}

ferry_error *fy_route_mark_downloads(fy_route *route, const fy_copy *copies, size_t count,
                                     fy_fence **out_fence) {
  return mark(route, true, copies, count, out_fence);
}

ferry_error *fy_route_follow(fy_route *route, fy_fence *fence) {
  ferry_device *device = route->device;
  return fence ? device->driver->stream_wait(device->context, route->stream, fence->own_event)
               : NULL;
}

fy_fence *fy_fence_retain(fy_fence *fence) {
  if (fence != NULL) {
    atomic_fetch_add(&fence->holders, 1);
  }
  return fence;
}

void fy_fence_release(fy_fence *fence) {
  if (fence == NULL || atomic_fetch_sub(&fence->holders, 1) != 1) {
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

void fy_route_post(fy_route *route, fy_task *task) {
  fy_worker_post(route->lane->worker, task);
}

static void wait_then_call(fy_task *task) {
  fy_fence *fence = FY_CONTAINER_OF(task, fy_fence, task);
  ferry_device *device = fence->device;
  fy_lane *lane = fence->lane;
  void (*then)(void *, ferry_error *) = fence->then;
  void *context = fence->context;
  ferry_error *error = fy_fence_wait(fence);
  then(context, error);
  return_lane(device, lane);
}

void fy_route_then(fy_route *route, fy_fence *fence,
                   void (*then)(void *context, ferry_error *error), void *context) {
  if (fence == NULL) {
    fy_route_close(route);
    then(context, NULL);
    return;
  }
  fence->task.run = wait_then_call;
  fence->then = then;
  fence->context = context;
  fy_route_post(route, &fence->task);
  route->lane = NULL;
}

// Returns whether any lane had a route open.
static bool drain_lanes_once(ferry_device *device) {
  bool was_busy = false;
  fy_lock(&device->mutex);
  for (fy_lane *lane = device->lanes; lane != NULL; lane = lane->next) {
    was_busy = was_busy || lane->routes > 0;
    fy_unlock(&device->mutex);
    fy_worker_drain(lane->worker);
    fy_lock(&device->mutex);
  }
  fy_unlock(&device->mutex);
  return was_busy;
}

void fy_lanes_drain(ferry_device *device) {
  // A completion may start more work, on a lane that has been passed already.
  while (drain_lanes_once(device)) {
  }
}

void fy_lanes_destroy(ferry_device *device) {
  for (size_t sleeps = 0; sleeps < FY_COUNT_OF(device->idle_fences); sleeps++) {
    while (device->idle_fences[sleeps] != NULL) {
      fy_fence *fence = device->idle_fences[sleeps];
      device->idle_fences[sleeps] = fence->next_idle;
      destroy_fence(fence);
    }
  }
  while (device->lanes != NULL) {
    fy_lane *lane = device->lanes;
    device->lanes = lane->next;
    fy_worker_destroy(lane->worker);
    ferry_error_destroy(fy_stream_drain(device, lane->stream));
    device->driver->stream_destroy(device->context, lane->stream);
    free(lane);
  }
}
