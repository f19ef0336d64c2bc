// Waiting: timeouts, cancellation, and the end of asynchronous work.
//
// A timeout or a cancellation abandons the wait and never the work.
#ifndef FERRY_WAIT_H
#define FERRY_WAIT_H

#include <stdint.h>

#include "ferry/error.h"

#ifdef __cplusplus
extern "C" {
#endif

// Timeouts are in nanoseconds. Zero polls; this waits for ever. A wait that runs out gives
// FERRY_DEADLINE_EXCEEDED. A timeout does not cover a wait inside the driver.
#define FERRY_FOREVER INT64_C(-1)

// Ends the waits that it is passed to. Every waiting call accepts null for none.
typedef struct ferry_cancel ferry_cancel;

// It starts untriggered, and any number of waits may share it.
FERRY_API FERRY_CHECKED ferry_error *ferry_cancel_create(ferry_cancel **out_cancel);

// Returns null to let a wait go on, or the error that it is to fail with. It runs on the waiting
// thread with no lock held, so thread-local state can tell it which wait it is asked about.
typedef ferry_error *ferry_cancel_check_fn(void *context);

// A cancel for causes that ferry_cancel_trigger cannot express: those that concern only some waits,
// that are temporary, or that arise in a signal handler. A wait calls `check` before it first
// sleeps, after each ferry_cancel_recheck, and every `interval_ns` unless that is FERRY_FOREVER.
// The wait keeps its place and its deadline meanwhile. A poll never calls it.
FERRY_API FERRY_CHECKED ferry_error *ferry_cancel_create_with_check(ferry_cancel_check_fn *check,
                                                                    void *context,
                                                                    int64_t interval_ns,
                                                                    ferry_cancel **out_cancel);

// Wakes the waits on `cancel` to call its check again. Does not block, and is safe in a signal
// handler. Accepts null.
FERRY_API void ferry_cancel_recheck(ferry_cancel *cancel);

// From now on a call that waits on `cancel`, or would have to, fails with FERRY_CANCELLED and
// `reason`, which may be null. The first reason stays. Does not block.
FERRY_API void ferry_cancel_trigger(ferry_cancel *cancel, const char *reason);

// No call may still be using it. Accepts null.
FERRY_API void ferry_cancel_destroy(ferry_cancel *cancel);

// Called exactly once when accepted work ends. `error` is null on success and is only lent. It runs
// with no lock held, on a thread of ferry's unless the call says otherwise. It may call ferry, but
// must not wait for other asynchronous work, which may be queued behind it.
typedef void ferry_completion_fn(void *context, const ferry_error *error);

// The end of one asynchronous transfer, or of some work of the caller's own.
typedef struct ferry_event ferry_event;

// An event that the caller completes, and that can be waited for like any other.
FERRY_API FERRY_CHECKED ferry_error *ferry_event_create(ferry_event **out_event);

// Ends the waits for an event from ferry_event_create, which then give `error`. That may be null,
// and is only borrowed. Only the first completion counts. Does not block, and does nothing to a
// transfer's event or to null.
FERRY_API void ferry_event_complete(ferry_event *event, const ferry_error *error);

// Blocks until the work has ended and any completion has returned, then gives the work's error.
// FERRY_DEADLINE_EXCEEDED and FERRY_CANCELLED mean that it is still running, so do not complete an
// event with either if its waiters must tell the difference.
FERRY_API FERRY_CHECKED ferry_error *ferry_event_wait(ferry_event *event, int64_t timeout_ns,
                                                      ferry_cancel *cancel);

// The work goes on regardless. Accepts null.
FERRY_API void ferry_event_release(ferry_event *event);

#ifdef __cplusplus
}
#endif

#endif
