// Where work is queued, and how ferry learns that it has run.
//
// A lane is a stream of ferry's and a thread that waits for it. Each device has one for uploads and
// one for downloads, which never wait for anyone else's work, and a relay lane for each borrowed
// stream that has work of ferry's in flight, so that a stalled stream delays nothing but its own.
//
// Only events on ferry's own streams are ever waited for. On HIP, waiting for an event touches the
// stream that it was recorded on, which a borrower may since have destroyed or begun to capture. So
// an event on a borrowed stream is relayed at once to a second event on the relay lane.
#ifndef FY_TRANSFER_ROUTE_H
#define FY_TRANSFER_ROUTE_H

#include "base/worker.h"
#include "transfer/device.h"

typedef struct fy_lane fy_lane;

// A point in a route's work. A null fence is one that has already passed.
typedef struct fy_fence fy_fence;

// A lease on a lane.
typedef struct fy_route {
  ferry_device *device;
  ferry_stream *stream; // Where to queue work. If it is borrowed, only until the call returns.
  fy_lane *lane;
  bool is_borrowed;
} fy_route;

// Checks and borrows `stream`, or with null takes the device's own lane for that direction.
FERRY_CHECKED ferry_error *fy_route_open(ferry_device *device, ferry_stream *stream,
                                         fy_direction direction, fy_route *out_route);

// Every fence must have been waited for. Accepts a zeroed route.
void fy_route_close(fy_route *route);

// Blocks until the stream's work has run. It fails only when the device has, so either way the
// memory that the work used is free.
FERRY_CHECKED ferry_error *fy_stream_drain(ferry_device *device, ferry_stream *stream);

// The way out after failing to queue work: drains the route and returns `error`.
FERRY_CHECKED ferry_error *fy_route_abandon(fy_route *route, ferry_error *error);

// Queues copies, as the driver does.
FERRY_CHECKED ferry_error *fy_route_copy(fy_route *route, fy_direction direction,
                                         const fy_copy *copies, size_t count);

// A fence behind the work queued so far. A fence that `sleeps` is for a thread that can afford to
// wake late. If the driver will not make one, this waits instead and gives null. After a failure no
// work is left running.
FERRY_CHECKED ferry_error *fy_route_mark(fy_route *route, bool sleeps, fy_fence **out_fence);

// The same, behind downloads that follow the route's work on its lane and so do not hold up a
// borrowed stream.
FERRY_CHECKED ferry_error *fy_route_mark_downloads(fy_route *route, const fy_copy *copies,
                                                   size_t count, fy_fence **out_fence);

// Runs a task on the lane's thread, after those posted earlier.
void fy_route_post(fy_route *route, fy_task *task);

// Takes the route and the fence, and calls `then` with the outcome of waiting for the fence: on the
// lane's thread, or at once for a null fence. `then` owns the error.
void fy_route_then(fy_route *route, fy_fence *fence,
                   void (*then)(void *context, ferry_error *error), void *context);

// Blocks until the fence has passed, and releases it. It fails only when the device has.
FERRY_CHECKED ferry_error *fy_fence_wait(fy_fence *fence);

// Makes later work on the route wait for a fence of any route of the device.
FERRY_CHECKED ferry_error *fy_route_follow(fy_route *route, fy_fence *fence);

// Some holder must wait for the fence, or for a later one of its route, before the last release.
fy_fence *fy_fence_retain(fy_fence *fence);
void fy_fence_release(fy_fence *fence);

// Blocks until the device's lanes have no task left.
void fy_lanes_drain(ferry_device *device);
void fy_lanes_destroy(ferry_device *device);

#endif
