// The one way that ferry's threads wait for each other: for a condition, on any number of signals,
// with a timeout and with cancellation.
#ifndef FY_BASE_WAIT_H
#define FY_BASE_WAIT_H

#include <stdbool.h>

#include "base/error.h"
#include "base/mutex.h"
#include "ferry/wait.h"

// Announces that a condition may have come true. Zeroed memory is a signal; it needs no teardown.
typedef struct fy_signal {
  atomic_bool has_sleepers;
  atomic_int waker_cpu; // One more than the CPU that last woke a sleeper, or 0.
  fy_mutex mutex;
  struct fy_sleeper *sleepers;
} fy_signal;

void fy_signal_wake_sleepers(fy_signal *signal);

// Call it after changing the condition, either under a mutex that the condition takes too or with a
// sequentially consistent atomic. It costs one load when nobody sleeps.
static inline void fy_signal_notify(fy_signal *signal) {
  if (atomic_load(&signal->has_sleepers)) {
    fy_signal_wake_sleepers(signal);
  }
}

// A latch that holds an error. Zeroed memory is an untriggered one.
struct ferry_cancel {
  _Atomic(ferry_error *) reason;
  fy_signal triggered;
};

// Takes `reason`, and keeps it if it is the first.
void fy_cancel_latch(ferry_cancel *cancel, ferry_error *reason);

// A new reference to the reason, or null. Accepts null.
static inline ferry_error *fy_cancel_check(ferry_cancel *cancel) {
  ferry_error *reason = cancel ? atomic_load(&cancel->reason) : NULL;
  return reason ? fy_error_share(reason) : NULL;
}

// One call's patience, which may be spent over several waits.
typedef struct fy_wait {
  int64_t timeout_ns;
  ferry_cancel *cancel; // The caller's, or null.
  ferry_cancel *fault;  // The device's, or null.
  int64_t waited_ns;    // Spent so far.
} fy_wait;

// Returns null once `condition` has returned true. It is called with no lock held, and may take
// what it was waiting for. Otherwise returns fy_timed_out() or the reason for cancelling.
FERRY_CHECKED ferry_error *fy_wait_any(fy_wait *wait, fy_signal *const *signals, size_t count,
                                       bool (*condition)(void *context), void *context);

static inline FERRY_CHECKED ferry_error *
fy_wait_for(fy_wait *wait, fy_signal *signal, bool (*condition)(void *context), void *context) {
  return fy_wait_any(wait, &signal, 1, condition, context);
}

// The same with no timeout and no cancellation, so that it cannot fail.
void fy_wait_forever(fy_signal *signal, bool (*condition)(void *context), void *context);

// Lets one thread at a time do something that may block, such as growing a pool. Unlike a mutex it
// is held across driver calls, so a handler never takes one on a GPU. Zeroed memory is a free turn.
typedef struct fy_turn {
  atomic_bool is_taken;
  fy_signal ended;
} fy_turn;

void fy_turn_begin(fy_turn *turn);
void fy_turn_end(fy_turn *turn);

// Refuses a negative timeout other than FERRY_FOREVER.
FERRY_CHECKED ferry_error *fy_timeout_check(int64_t timeout_ns);

#endif
