// The results that a handler makes up itself: flags, zeros and statuses. Unless a comment says
// otherwise, on a GPU they are only queued on the call's stream.
#ifndef FY_XLA_FFI_RESULTS_H
#define FY_XLA_FFI_RESULTS_H

#include "xla/ffi/call.h"

FERRY_CHECKED ferry_error *fy_results_set_flag(const fy_call *call, ferry_region flag, bool value);

// Zeroes the item's elements and makes its dynamic axes empty.
FERRY_CHECKED ferry_error *fy_results_clear_item(const fy_call *call, const fy_declared_item *item);

// Takes `outcome`, which may be null, and stores it. Storing a failure waits for the stream.
FERRY_CHECKED ferry_error *fy_results_set_status(const fy_call *call, ferry_region status,
                                                 ferry_error *outcome);

// ferry_raise, which turns a status back into a failure.
extern const fy_target fy_raise_target;

#endif
