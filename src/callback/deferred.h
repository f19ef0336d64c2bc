// The queue of a device's deferred calls.
#ifndef FY_CALLBACK_DEFERRED_H
#define FY_CALLBACK_DEFERRED_H

#include "callback/calls.h"

// Embedded in a deferred call.
typedef struct fy_deferred {
  fy_task task;
  fy_calls *calls;
  size_t bytes;
  ferry_error *(*run)(struct fy_deferred *deferred); // May free it.
} fy_deferred;

// Starts the thread that runs them, unless it has been started.
FERRY_CHECKED ferry_error *fy_deferred_prepare(fy_calls *calls);

// Waits while too many deferred calls are pending. Afterwards `deferred` can be posted or dropped.
FERRY_CHECKED ferry_error *fy_deferred_admit(ferry_device *device, size_t bytes, fy_wait *wait,
                                             fy_deferred *deferred);
void fy_deferred_post(fy_deferred *deferred, ferry_error *(*run)(fy_deferred *deferred));

static inline bool fy_deferred_are_pending(ferry_device *device) {
  fy_calls *calls = fy_calls_find(device);
  if (calls == NULL) {
    return false;
  }
  uint64_t posted = atomic_load(&calls->posted);
  return atomic_load(&calls->finished) < posted;
}

// Waits until the deferred calls posted so far have returned. On a thread of ferry's it does
// nothing.
FERRY_CHECKED ferry_error *fy_deferred_await(ferry_device *device, fy_wait *wait);

#endif
