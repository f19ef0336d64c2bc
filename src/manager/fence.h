// How ferry learns that queued work has run.
//
// Only events on ferry's own streams are ever waited for. On HIP, waiting for an event touches the
// stream that it was recorded on, which its owner may since have destroyed or begun to capture. So
// an event on a borrowed stream is relayed at once to a second event on the relay lane.
#ifndef FY_MANAGER_FENCE_H
#define FY_MANAGER_FENCE_H

#include "manager/lease.h"

// A point in a lease's work. A null fence is one that has already passed.
typedef struct fy_fence fy_fence;

// Records a fence after the work queued so far. With `sleeps`, its waiter yields the CPU and may
// wake late. If no fence can be recorded, this waits for the work and gives null. After a failure
// no work is left running.
FERRY_CHECKED ferry_error *fy_fence_record(fy_stream_lease *lease, bool sleeps,
                                           fy_fence **out_fence);

// The same, but first queues downloads on the lane's own stream, after the work so far. They do not
// hold up a borrowed stream.
FERRY_CHECKED ferry_error *fy_fence_record_downloads(fy_stream_lease *lease, const fy_copy *copies,
                                                     size_t count, fy_fence **out_fence);

// Blocks until the fence has passed, and releases it. It fails only after a device fault.
FERRY_CHECKED ferry_error *fy_fence_wait(fy_fence *fence);

// Takes the lease and the fence, and calls `then` with the outcome of waiting for the fence: on the
// lane's thread, or at once for a null fence. `then` owns the error.
void fy_fence_then(fy_stream_lease *lease, fy_fence *fence,
                   void (*then)(void *context, ferry_error *error), void *context);

// Makes the lease's later work wait for a fence, which may come from any lease on the device.
FERRY_CHECKED ferry_error *fy_fence_follow(fy_stream_lease *lease, fy_fence *fence);

// Before the last release, someone must wait for the fence or for a later one of its lease.
fy_fence *fy_fence_retain(fy_fence *fence);
void fy_fence_release(fy_fence *fence);

// Frees the events that the device keeps for reuse.
void fy_fences_destroy(ferry_device *device);

#endif
