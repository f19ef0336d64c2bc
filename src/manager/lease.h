// All work is queued through a lease, which a call keeps on a lane while its work is in flight.
#ifndef FY_MANAGER_LEASE_H
#define FY_MANAGER_LEASE_H

#include "manager/lane.h"

// Zeroed memory is a closed lease.
typedef struct fy_stream_lease {
  ferry_device *device;
  ferry_stream *stream; // Where to queue work. If it is borrowed, only until the call returns.
  fy_lane *lane;        // Null once the lease is closed.
  fy_stream_facts facts;
  bool is_borrowed;
  bool is_followed; // Set by an owner whose fences other streams will wait for.
} fy_stream_lease;

// Checks and borrows `stream`, or with null takes the device's own lane for that direction.
FERRY_CHECKED ferry_error *fy_stream_lease_open(ferry_device *device, ferry_stream *stream,
                                                fy_direction direction, fy_stream_lease *out_lease);

// Takes one of the device's own lanes.
FERRY_CHECKED ferry_error *fy_stream_lease_open_own(ferry_device *device, fy_lane_role role,
                                                    fy_stream_lease *out_lease);

// The lease's fences must have been waited for. Accepts a closed lease.
void fy_stream_lease_close(fy_stream_lease *lease);

// Queues copies as one batch, which may be empty.
FERRY_CHECKED ferry_error *fy_stream_copy(ferry_device *device, ferry_stream *stream,
                                          fy_direction direction, const fy_copy *copies,
                                          size_t count);

// Blocks until the queued work has run, and fails as fy_stream_drain does.
FERRY_CHECKED ferry_error *fy_stream_lease_drain(fy_stream_lease *lease);

// After a failure to queue work, some of it may be running. This drains it and returns `error`.
FERRY_CHECKED ferry_error *fy_stream_lease_abandon(fy_stream_lease *lease, ferry_error *error);

#endif
