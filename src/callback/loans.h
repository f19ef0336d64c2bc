// The pinned and device memory that calls borrow from their device's room.
#ifndef FY_CALLBACK_LOANS_H
#define FY_CALLBACK_LOANS_H

#include "ferry/device_call.h"
#include "transfer/route.h"

// A list of the blocks that one call holds. Null is an empty one.
typedef struct fy_loan fy_loan;

// Adds a block to `loans`. On a GPU it never asks the driver for memory.
FERRY_CHECKED ferry_error *fy_borrow(ferry_device *device, ferry_scratch_kind kind, size_t bytes,
                                     fy_loan **loans, void **out_data);

// For blocks that nothing is using.
void fy_loans_return(fy_loan *loans);

// Says that the blocks will be returned without the caller's help, so that calls may wait for them.
void fy_loans_hand_over(fy_loan *loans);

// Takes the route and the blocks, and returns those once the route's work has run. It waits for
// that only if the route has no borrowed stream.
FERRY_CHECKED ferry_error *fy_loans_return_behind(fy_loan *loans, fy_route *route);

#endif
