#include "manager/lane.h"

#include <stdlib.h>

#include "base/numbers.h"

enum {
  WAIT_ATTEMPTS = 3,
  PREPARED_WATCHERS = 2, // One for a program's stream, and a spare.
};

ferry_error *fy_await_work(ferry_device *device, ferry_stream *stream, fy_native_event *event) {
  ferry_error *error = NULL;
  for (int attempt = 0; attempt < WAIT_ATTEMPTS; attempt++) {
    ferry_error_destroy(error);
    error = stream ? device->driver->stream_synchronize(device->context, stream)
                   : device->driver->event_synchronize(device->context, event);
    if (error == NULL) {
      return NULL;
    }
  }
  // There is no way to know when the queued copies end, so the device is marked as faulted.
  fy_cancel_latch(&device->context->fault, fy_error_share(error));
  return error;
}

// Without the hold, each of the thread's waits only takes a few more calls.
static void take_hold(fy_task *task) {
  ferry_device *device = FY_CONTAINER_OF(task, fy_lane, hold)->device;
  ferry_error_destroy(device->driver->hold(device->context, NULL));
}

static void let_go(fy_task *task) {
  ferry_device *device = FY_CONTAINER_OF(task, fy_lane, hold)->device;
  device->driver->let_go(device->context);
}

static void change_hold(fy_lane *lane, void (*change)(fy_task *task)) {
  if (lane->device->driver->hold != NULL) {
    lane->hold.run = change;
    fy_worker_post(lane->worker, &lane->hold);
  }
}

// The newest watcher is the first to be used, and otherwise the oldest lane is. HIP deals its four
// hardware queues out in turn, so a fifth stream then shares one with the spare watcher.
static void link_lane(fy_lane *lane) {
  ferry_device *device = lane->device;
  fy_lock(&device->mutex);
  fy_lane **link = &device->lanes;
  while (lane->role != FY_LANE_WATCHER && *link != NULL) {
    link = &(*link)->next;
  }
  lane->next = *link;
  *link = lane;
  fy_unlock(&device->mutex);
}

static ferry_error *add_lane(ferry_device *device, fy_lane_role role) {
  static const char *const thread_names[] = {"ferry-upload", "ferry-download", "ferry-outfeed",
                                             "ferry-watcher"};
  fy_lane *lane = malloc(sizeof *lane);
  if (lane == NULL) {
    return fy_out_of_memory();
  }
  *lane = (fy_lane){.device = device, .role = role, .follows = fy_lane_stream_id(role)};
  ferry_error *error = fy_worker_create(thread_names[role], &lane->worker);
  if (error == NULL &&
      (role != FY_LANE_WATCHER || !device->driver->capabilities.events_outlive_streams)) {
    error = device->driver->stream_create(device->context, true, &lane->stream);
  }
  if (error != NULL) {
    fy_worker_destroy(lane->worker);
    free(lane);
    return error;
  }
  change_hold(lane, take_hold);
  fy_worker_drain(lane->worker); // The task is used again, to let go.
  link_lane(lane);
  return NULL;
}

// After a failure, the next stream that needs a watcher makes its own, and reports what goes wrong.
static void add_spare(fy_task *task) {
  ferry_device *device = FY_CONTAINER_OF(task, fy_lane, add_spare)->device;
  ferry_error_destroy(add_lane(device, FY_LANE_WATCHER));
  atomic_store(&device->is_adding_watcher, false);
  fy_signal_notify(&device->watcher_added);
}

static bool has_added_spare(void *device) {
  return !atomic_load(&((ferry_device *)device)->is_adding_watcher);
}

// Leases the lane that already follows the stream, or else an idle one, or gives null.
static fy_lane *try_lease(ferry_device *device, fy_lane_role role, uint64_t stream_id) {
  fy_lane *chosen = NULL;
  size_t idle = 0;
  fy_lock(&device->mutex);
  for (fy_lane *lane = device->lanes; lane != NULL; lane = lane->next) {
    if (lane->role != role) {
      continue;
    }
    idle += lane->leases == 0;
    bool follows_stream = lane->follows == stream_id;
    if (chosen == NULL ? follows_stream || lane->leases == 0
                       : follows_stream && chosen->follows != stream_id) {
      chosen = lane;
    }
  }
  bool took_last_spare = role == FY_LANE_WATCHER && chosen != NULL && chosen->leases == 0 &&
                         idle == 1 && device->keeps_spare_watcher &&
                         !atomic_exchange(&device->is_adding_watcher, true);
  if (chosen != NULL) {
    chosen->follows = stream_id;
    chosen->leases++;
  }
  if (took_last_spare) {
    // The lane was idle and nobody else can have it yet, so no stalled stream can hold this up.
    chosen->add_spare.run = add_spare;
    fy_worker_post(chosen->worker, &chosen->add_spare);
  }
  fy_unlock(&device->mutex);
  return chosen;
}

ferry_error *fy_lane_acquire(ferry_device *device, fy_lane_role role, uint64_t stream_id,
                             fy_lane **out_lane) {
  while ((*out_lane = try_lease(device, role, stream_id)) == NULL) {
    if (role == FY_LANE_WATCHER && !has_added_spare(device) && fy_worker_current() == NULL) {
      fy_signal_await(&device->watcher_added, has_added_spare, device);
    } else {
      FY_TRY(add_lane(device, role));
    }
  }
  return NULL;
}

fy_lane *fy_lane_share_watcher(ferry_device *device, uint64_t stream_id) {
  fy_lane *lane;
  ferry_error *error = fy_lane_acquire(device, FY_LANE_WATCHER, stream_id, &lane);
  if (error != NULL) {
    ferry_error_destroy(error);
    fy_lock(&device->mutex);
    lane = device->lanes; // Watchers come first.
    lane->leases++;
    fy_unlock(&device->mutex);
  }
  return lane;
}

void fy_lane_release(fy_lane *lane) {
  ferry_device *device = lane->device;
  fy_lock(&device->mutex);
  lane->leases--;
  fy_unlock(&device->mutex);
}

static size_t count_lanes(ferry_device *device, fy_lane_role role) {
  size_t count = 0;
  fy_lock(&device->mutex);
  for (const fy_lane *lane = device->lanes; lane != NULL; lane = lane->next) {
    count += lane->role == role;
  }
  fy_unlock(&device->mutex);
  return count;
}

ferry_error *fy_lanes_prepare(ferry_device *device, fy_lane_role role) {
  // On the host platform a program has no stream, and works in place.
  if (fy_works_in_place(device, NULL)) {
    return NULL;
  }
  while (count_lanes(device, role) < (role == FY_LANE_WATCHER ? PREPARED_WATCHERS : 1)) {
    FY_TRY(add_lane(device, role));
  }
  fy_lock(&device->mutex);
  device->keeps_spare_watcher |= role == FY_LANE_WATCHER;
  fy_unlock(&device->mutex);
  return NULL;
}

// Returns whether any lane had a lease open, or a lane may have been added meanwhile.
static bool drain_lanes_once(ferry_device *device) {
  fy_lock(&device->mutex);
  bool was_busy = !has_added_spare(device);
  for (fy_lane *lane = device->lanes; lane != NULL; lane = lane->next) {
    was_busy = was_busy || lane->leases > 0;
    fy_unlock(&device->mutex);
    fy_worker_drain(lane->worker);
    fy_lock(&device->mutex);
  }
  fy_unlock(&device->mutex);
  return was_busy;
}

void fy_lanes_drain(ferry_device *device) {
  // A completion may start more work, on a lane that this pass has already drained.
  while (drain_lanes_once(device)) {
  }
}

void fy_lanes_destroy(ferry_device *device) {
  while (device->lanes != NULL) {
    fy_lane *lane = device->lanes;
    device->lanes = lane->next;
    change_hold(lane, let_go);
    fy_worker_destroy(lane->worker);
    if (lane->stream != NULL) {
      ferry_error_destroy(fy_stream_drain(device, lane->stream));
      device->driver->stream_destroy(device->context, lane->stream);
    }
    free(lane);
  }
}
