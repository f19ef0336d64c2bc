#include "manager/lease.h"

ferry_error *fy_stream_lease_open_own(ferry_device *device, fy_lane_role role,
                                      fy_stream_lease *out_lease) {
  fy_lane *lane;
  FY_TRY(fy_lane_acquire(device, role, fy_lane_stream_id(role), &lane));
  *out_lease = (fy_stream_lease){device, lane->stream, lane, .facts.id = fy_lane_stream_id(role)};
  return NULL;
}

ferry_error *fy_stream_lease_open(ferry_device *device, ferry_stream *stream,
                                  fy_direction direction, fy_stream_lease *out_lease) {
  if (stream == NULL) {
    return fy_stream_lease_open_own(
        device, direction == FY_DEVICE_TO_HOST ? FY_LANE_DOWNLOAD : FY_LANE_UPLOAD, out_lease);
  }
  fy_stream_facts facts;
  FY_TRY(device->driver->stream_check(device->context, stream, &facts));
  fy_lane *lane;
  FY_TRY(fy_lane_acquire(device, FY_LANE_WATCHER, facts.id, &lane));
  *out_lease = (fy_stream_lease){device, stream, lane, facts, .is_borrowed = true};
  return NULL;
}

void fy_stream_lease_close(fy_stream_lease *lease) {
  if (lease->lane != NULL) {
    fy_lane_release(lease->lane);
    lease->lane = NULL;
  }
}

ferry_error *fy_stream_lease_drain(fy_stream_lease *lease) {
  ferry_error *error = fy_stream_drain(lease->device, lease->stream);
  if (lease->is_borrowed && lease->lane->stream != NULL) {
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
