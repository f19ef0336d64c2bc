#include "manager/lease.h"

#include <stdlib.h>

enum {
  DRAIN_ATTEMPTS = 3
};

static ferry_error *create_lane(ferry_device *device, fy_lane_role role, fy_lane **out_lane) {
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

// Adds `spare` to the device's lanes unless it is null. Then leases the lane that already follows
// the stream, or else an idle one, or gives null.
static fy_lane *lease_lane(ferry_device *device, fy_lane_role role, ferry_stream *follows,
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
    if (lane->role == role && lane->leases == 0 && chosen == NULL) {
      chosen = lane;
    }
  }
  if (chosen != NULL) {
    chosen->follows = follows;
    chosen->leases++;
  }
  fy_unlock(&device->mutex);
  return chosen;
}

ferry_error *fy_stream_lease_open(ferry_device *device, ferry_stream *stream,
                                  fy_direction direction, fy_stream_lease *out_lease) {
  fy_lane_role role = direction == FY_HOST_TO_DEVICE ? FY_LANE_UPLOAD : FY_LANE_DOWNLOAD;
  if (stream != NULL) {
    FY_TRY(device->driver->stream_check(device->context, stream));
    role = FY_LANE_RELAY;
  }
  fy_lane *lane = lease_lane(device, role, stream, NULL);
  while (lane == NULL) {
    fy_lane *spare = NULL;
    FY_TRY(create_lane(device, role, &spare));
    lane = lease_lane(device, role, stream, spare);
  }
  *out_lease = (fy_stream_lease){
      .device = device,
      .stream = stream ? stream : lane->stream,
      .lane = lane,
      .is_borrowed = stream != NULL,
  };
  return NULL;
}

void fy_stream_lease_close(fy_stream_lease *lease) {
  if (lease->lane != NULL) {
    fy_lock(&lease->device->mutex);
    lease->lane->leases--;
    fy_unlock(&lease->device->mutex);
    lease->lane = NULL;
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
  // There is no way to know when the queued copies end, so the device is marked as faulted.
  fy_cancel_latch(&device->context->fault, fy_error_share(error));
  return error;
}

ferry_error *fy_stream_lease_drain(fy_stream_lease *lease) {
  ferry_error *error = fy_stream_drain(lease->device, lease->stream);
  if (lease->is_borrowed) {
    error = fy_error_first(error, fy_stream_drain(lease->device, lease->lane->stream));
  }
  return error;
}

ferry_error *fy_stream_lease_abandon(fy_stream_lease *lease, ferry_error *error) {
  return fy_error_first(error, fy_stream_lease_drain(lease));
}

ferry_error *fy_stream_copy(ferry_device *device, ferry_stream *stream, fy_direction direction,
                            const fy_copy *copies, size_t count) {
  return count == 0 ? NULL
                    : device->driver->copy(device->context, stream, direction, copies, count);
}

// Returns whether any lane had a lease open.
static bool drain_lanes_once(ferry_device *device) {
  bool was_busy = false;
  fy_lock(&device->mutex);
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
    fy_worker_destroy(lane->worker);
    ferry_error_destroy(fy_stream_drain(device, lane->stream));
    device->driver->stream_destroy(device->context, lane->stream);
    free(lane);
  }
}
