// The wait that a caller of ferry makes: for a condition, on any number of signals, until a
// timeout, a cancellation or a device fault.
#ifndef FY_BASE_WAIT_H
#define FY_BASE_WAIT_H

#include "base/error.h"
#include "base/signal.h"
#include "ferry/wait.h"

// A latch: it keeps the first error that it is given. Zeroed memory is untriggered, with no check.
struct ferry_cancel {
  _Atomic(ferry_error *) reason;
  fy_signal changed;
  ferry_cancel_check_fn *check;
  void *context;
  int64_t interval_ns;
  atomic_uint rechecks;
};

// Takes `reason`, and keeps it if it is the first.
void fy_cancel_latch(ferry_cancel *cancel, ferry_error *reason);

// A new reference to the reason, or null. Accepts null.
static inline ferry_error *fy_cancel_reason(ferry_cancel *cancel) {
  ferry_error *reason = cancel ? atomic_load(&cancel->reason) : NULL;
  return reason ? fy_error_share(reason) : NULL;
}

// How many calls have had to wait, and for how long. A call is counted as it begins to wait, so
// that a stall shows while it lasts.
typedef struct fy_wait_totals {
  atomic_uint_fast64_t count;
  atomic_uint_fast64_t ns;
} fy_wait_totals;

// What ends one call's waits. The timeout covers all of them together. Each latch may be null.
typedef struct fy_wait {
  int64_t timeout_ns;
  ferry_cancel *cancel;   // The caller's.
  ferry_cancel *fault;    // The device's.
  ferry_cancel *closed;   // The feed's or the channels', if closing them ends this wait.
  int64_t waited_ns;      // Spent so far.
  fy_wait_totals *totals; // Or null.
} fy_wait;

// Returns null once `condition` has returned true, and otherwise fy_timed_out() or the reason that
// ended the wait. There is at least one signal.
FERRY_CHECKED ferry_error *fy_wait_any(fy_wait *wait, fy_signal *const *signals, size_t count,
                                       fy_condition_fn *condition, void *context);

static inline FERRY_CHECKED ferry_error *fy_wait_for(fy_wait *wait, fy_signal *signal,
                                                     fy_condition_fn *condition, void *context) {
  return fy_wait_any(wait, &signal, 1, condition, context);
}

// Refuses a negative timeout other than FERRY_FOREVER.
FERRY_CHECKED ferry_error *fy_timeout_check(int64_t timeout_ns);

#endif
