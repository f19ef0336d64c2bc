// The queue of a device's deferred calls.
#ifndef FY_CALLBACK_DEFERRED_H
#define FY_CALLBACK_DEFERRED_H

#include "callback/service.h"

// Embedded in a deferred call.
typedef struct fy_deferred {
  fy_task task;
  fy_service *service;
  size_t bytes;
  ferry_error *(*run)(struct fy_deferred *deferred); // May free it.
} fy_deferred;

// Waits while too many deferred calls are pending. Afterwards `deferred` can be posted or dropped.
FERRY_CHECKED ferry_error *fy_deferred_admit(ferry_device *device, size_t bytes,
                                             fy_deferred *deferred);
void fy_deferred_post(fy_deferred *deferred, ferry_error *(*run)(fy_deferred *deferred));

void fy_service_await_deferred(fy_service *service);

// Blocks until the deferred calls posted so far have returned.
static inline void fy_await_deferred(ferry_device *device) {
  fy_service *service = fy_service_find(device);
  if (service != NULL) {
    fy_service_await_deferred(service);
  }
}

#endif
