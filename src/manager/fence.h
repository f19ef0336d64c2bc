// How ferry learns that queued work has run.
//
// On HIP, waiting for an event touches the stream that it was recorded on, which its owner may
// since have destroyed or begun to capture. So where events do not outlive streams, a fence that
// outlasts the call is relayed: its watcher's stream waits for the event at once, and a second
// event is recorded there.
#ifndef FY_MANAGER_FENCE_H
#define FY_MANAGER_FENCE_H

#include "manager/lease.h"

// Gets the outcome of the wait for a fence, and owns the error.
typedef void fy_then_fn(void *context, ferry_error *error);

// A point in a lease's work. A null fence is one that has already passed.
typedef struct fy_fence {
  struct fy_fence *next; // Among the device's idle fences, or in its backlog.
  ferry_device *device;
  fy_native_event *for_threads;
  fy_native_event *for_streams; // Made when first needed.
  bool sleeps;
  bool is_reusable;
  bool has_event_for_followers;
  atomic_uint references;

  // These say what happens once it has passed.
  fy_lane *lane;
  fy_task task;
  fy_then_fn *then;
  void *context;

  // Places in the backlog's sequence: its own, and where that stood before it was recorded.
  uint64_t sequence;
  uint64_t covers_until;
} fy_fence;

// Records a fence after the work queued so far. With `sleeps`, its waiter yields the CPU and may
// wake late; without, it must be waited for before a borrowed stream goes back to its owner. If no
// fence can be recorded, this waits for the work and gives null. After a failure no work is left
// running.
FERRY_CHECKED ferry_error *fy_fence_record(fy_stream_lease *lease, bool sleeps,
                                           fy_fence **out_fence);

// Blocks until the fence has passed, and releases it. It fails only after a device fault.
FERRY_CHECKED ferry_error *fy_fence_wait(fy_fence *fence);

// Takes the lease and the fence, and calls `then` once that has passed: on the lane's thread, or at
// once for a null fence.
void fy_fence_then(fy_stream_lease *lease, fy_fence *fence, fy_then_fn *then, void *context);

// Makes the lease's later work wait for a fence of one of the device's own lanes, whose lease was
// marked `is_followed`.
FERRY_CHECKED ferry_error *fy_fence_follow(fy_stream_lease *lease, fy_fence *fence);

// Before the last release, someone must wait for the fence or for a later one of its lease.
fy_fence *fy_fence_retain(fy_fence *fence);
void fy_fence_release(fy_fence *fence);

// Frees the events that the device keeps for reuse.
void fy_fences_destroy(ferry_device *device);

#endif
