// A wait goes in slices without the GIL. Between them Python's signal handlers run, which is how it
// answers Ctrl-C.
#ifndef FY_EXT_RUNTIME_WAIT_H
#define FY_EXT_RUNTIME_WAIT_H

#include "runtime/core.h"

typedef struct fy_patience {
  int64_t timeout_ns;
  int64_t start_ns;
  int64_t slice_ns; // The timeout for the next attempt.
} fy_patience;

fy_patience fy_patience_start(int64_t timeout_ns);

// Call it after a slice that timed out. Sets the next slice, or raises: what a signal handler
// raised, or once the time is up a Timeout that says "<who>: <complaint> <timeout> s".
bool fy_patience_renew(fy_patience *patience, PyObject *who, const char *complaint);

// Whether `error` says that an attempt timed out, in which case it is destroyed.
static inline bool fy_discard_timeout(ferry_error *error) {
  if (error == NULL || ferry_error_code(error) != FERRY_DEADLINE_EXCEEDED) {
    return false;
  }
  ferry_error_destroy(error);
  return true;
}

// Waits for a transfer, and raises its error.
bool fy_wait_for_event(ferry_event *event);

#endif
