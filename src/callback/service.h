// What a device keeps for its calls: pinned room, and the thread that runs deferred callbacks.
//
// When the room is full of blocks that streams will give back, a call waits for them, which bounds
// how far a program can run ahead. None of the waits here happens on a thread of ferry's, since
// what it would wait for may be queued behind it.
#ifndef FY_CALLBACK_SERVICE_H
#define FY_CALLBACK_SERVICE_H

#include "transfer/route.h"

typedef struct fy_service fy_service;

// A list of the blocks that one call holds. Null is an empty one.
typedef struct fy_loan fy_loan;

// Each adds a block to `loans`. On a GPU neither asks the driver for memory.
FERRY_CHECKED ferry_error *fy_borrow_pinned(ferry_device *device, size_t bytes, fy_loan **loans,
                                            void **out_data);
FERRY_CHECKED ferry_error *fy_borrow_device_memory(ferry_device *device, size_t bytes,
                                                   fy_loan **loans, void **out_data);

// For blocks that nothing is using.
void fy_loans_return(fy_loan *loans);

// Says that the blocks will be returned without the caller's help, so that calls may wait for them.
void fy_loans_hand_over(fy_loan *loans);

// Takes the route and the blocks, and returns those once the route's work has run. It waits for
// that only if the route has no borrowed stream.
FERRY_CHECKED ferry_error *fy_loans_return_behind(fy_loan *loans, fy_route *route);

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
  fy_tenant *tenant = atomic_load_explicit(&device->calls, memory_order_acquire);
  if (tenant != NULL) {
    fy_service_await_deferred((fy_service *)tenant);
  }
}

#endif
