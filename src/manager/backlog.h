// Memory that queued work has finished with is not worth waking a thread for. Where events outlive
// streams, its fences gather in the device's backlog, and are settled by whoever passes by:
//
//   - the program's thread, which polls once for every few fences that it adds;
//   - a call that has waited for the stream anyway;
//   - a request to a reservation that finds no idle block;
//   - the last release of a feed.
//
// Only when someone has to wait for that memory does a watcher wait for the fences.
#ifndef FY_MANAGER_BACKLOG_H
#define FY_MANAGER_BACKLOG_H

#include "manager/fence.h"

static inline bool fy_has_backlog(const ferry_device *device) {
  return device->driver->capabilities.events_outlive_streams;
}

void fy_backlog_init(ferry_device *device);

// Like fy_fence_then, for a `recycle` that only releases memory. It may run much later, on any
// thread that holds no lock.
void fy_backlog_add(fy_stream_lease *lease, fy_fence *fence, fy_then_fn *recycle, void *context);

// Blocks until the lease's work has run, in the way that takes the fewest calls, and settles what
// that has made free. It fails only after a device fault.
FERRY_CHECKED ferry_error *fy_backlog_await(fy_stream_lease *lease);

// Settles what has passed, with no wait.
void fy_backlog_poll(ferry_device *device);

// Has watchers settle every fence that is there now. It does not wait for them.
void fy_backlog_flush(ferry_device *device);

// Blocks until the backlog is empty and the lanes have no task left.
void fy_backlog_drain(ferry_device *device);

#endif
