// A lane is a thread of ferry's that waits for work, and usually a stream to queue that work on.
//
// Each device has one for uploads, one for downloads and one for outfeeds' large items, which never
// wait for anyone else's work. It also has a watcher for each borrowed stream that has work of
// ferry's in flight, so that a stalled stream delays only its own work. A watcher has a stream only
// where events must be relayed, as fence.h explains.
#ifndef FY_MANAGER_LANE_H
#define FY_MANAGER_LANE_H

#include "base/worker.h"
#include "manager/device.h"

typedef enum fy_lane_role {
  FY_LANE_UPLOAD,
  FY_LANE_DOWNLOAD,
  FY_LANE_OUTFEED,
  FY_LANE_WATCHER,
} fy_lane_role;

// Lanes live as long as their device, whose mutex guards `next`, `follows` and `leases`.
typedef struct fy_lane {
  struct fy_lane *next;
  ferry_device *device;
  fy_lane_role role;
  ferry_stream *stream;
  fy_worker *worker;
  uint64_t follows; // The ID of the stream that it waits for.
  size_t leases;
  fy_task hold; // Begins the thread's hold on the device, and later ends it.
  fy_task add_spare;
} fy_lane;

// Gives the lane of that role, or the watcher of that stream, and makes it if need be.
FERRY_CHECKED ferry_error *fy_lane_acquire(ferry_device *device, fy_lane_role role,
                                           uint64_t stream_id, fy_lane **out_lane);

// The device's own streams go by IDs that no borrowed one has.
static inline uint64_t fy_lane_stream_id(fy_lane_role role) {
  return UINT64_MAX - role;
}

// For a device that has a watcher already. This cannot fail: if there can be no new watcher, it
// gives one that serves another stream.
fy_lane *fy_lane_share_watcher(ferry_device *device, uint64_t stream_id);

void fy_lane_release(fy_lane *lane);

// Makes the lanes of a role ahead of need, so that a program's thread makes no thread and no
// stream. From then on, ferry's own threads keep a spare watcher ready. Only for the host's side.
FERRY_CHECKED ferry_error *fy_lanes_prepare(ferry_device *device, fy_lane_role role);

// Blocks until the device's lanes have no task left.
void fy_lanes_drain(ferry_device *device);
void fy_lanes_destroy(ferry_device *device);

// Blocks until the queued work has run. It fails only with a device fault, so either way the memory
// that the work used can be freed. With a null stream it waits for `event` instead.
FERRY_CHECKED ferry_error *fy_await_work(ferry_device *device, ferry_stream *stream,
                                         fy_native_event *event);

static inline FERRY_CHECKED ferry_error *fy_stream_drain(ferry_device *device,
                                                         ferry_stream *stream) {
  return fy_await_work(device, stream, NULL);
}

#endif
