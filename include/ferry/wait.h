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

// From now on a call that waits on `cancel`, or would have to, fails with FERRY_CANCELLED and
// `reason`, which may be null. The first reason stays. Does not block.
FERRY_API void ferry_cancel_trigger(ferry_cancel *cancel, const char *reason);

// No call may still be using it. Accepts null.
FERRY_API void ferry_cancel_destroy(ferry_cancel *cancel);

// Called exactly once when accepted work ends. `error` is null on success and is only lent. It runs
// with no lock held, on a thread of ferry's unless the call says otherwise. It may call ferry, but
// must not wait for other asynchronous work, which may be queued behind it.
typedef void ferry_completion_fn(void *context, const ferry_error *error);

// The end of one asynchronous transfer.
typedef struct ferry_event ferry_event;

// Blocks until the transfer has ended and its completion has returned, then gives the transfer's
// error. FERRY_DEADLINE_EXCEEDED and FERRY_CANCELLED mean that it is still running.
FERRY_API FERRY_CHECKED ferry_error *ferry_event_wait(ferry_event *event, int64_t timeout_ns,
                                                      ferry_cancel *cancel);

// The transfer goes on regardless. Accepts null.
FERRY_API void ferry_event_release(ferry_event *event);

#ifdef __cplusplus
}
#endif

#endif
