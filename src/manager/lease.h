// Lanes and leases, through which all work is queued.
//
// A lane is a stream of ferry's and a thread that waits for it. Each device has one for uploads and
// one for downloads, which never wait for anyone else's work, and a relay lane for each borrowed
// stream that has work of ferry's in flight, so that a stalled stream delays only its own work. A
// call leases a lane for as long as its work is in flight.
#ifndef FY_MANAGER_LEASE_H
#define FY_MANAGER_LEASE_H

#include "base/worker.h"
#include "manager/device.h"

typedef enum fy_lane_role {
  FY_LANE_UPLOAD,
  FY_LANE_DOWNLOAD,
  FY_LANE_RELAY,
} fy_lane_role;

// Lanes live as long as their device, whose mutex guards `next`, `follows` and `leases`.
typedef struct fy_lane {
  struct fy_lane *next;
  fy_lane_role role;
  ferry_stream *stream;
  fy_worker *worker;
  ferry_stream *follows; // The borrowed stream that a relay lane serves.
  size_t leases;
} fy_lane;

// Zeroed memory is a closed lease.
typedef struct fy_stream_lease {
  ferry_device *device;
  ferry_stream *stream; // Where to queue work. If it is borrowed, only until the call returns.
  fy_lane *lane;        // Null once the lease is closed.
  bool is_borrowed;
} fy_stream_lease;

// Checks and borrows `stream`, or with null takes the device's own lane for that direction.
FERRY_CHECKED ferry_error *fy_stream_lease_open(ferry_device *device, ferry_stream *stream,
                                                fy_direction direction, fy_stream_lease *out_lease);

// The lease's fences must have been waited for. Accepts a closed lease.
void fy_stream_lease_close(fy_stream_lease *lease);

// Queues copies as one batch, which may be empty.
FERRY_CHECKED ferry_error *fy_stream_copy(ferry_device *device, ferry_stream *stream,
                                          fy_direction direction, const fy_copy *copies,
                                          size_t count);

// Both block until the queued work has run. They fail only with a device fault, so either way the
// memory that the work used can be freed.
FERRY_CHECKED ferry_error *fy_stream_drain(ferry_device *device, ferry_stream *stream);
FERRY_CHECKED ferry_error *fy_stream_lease_drain(fy_stream_lease *lease);

// After a failure to queue work, some of it may be running. This drains it and returns `error`.
FERRY_CHECKED ferry_error *fy_stream_lease_abandon(fy_stream_lease *lease, ferry_error *error);

// Blocks until the device's lanes have no task left.
void fy_lanes_drain(ferry_device *device);
void fy_lanes_destroy(ferry_device *device);

#endif
