// What a device keeps for its calls: reserved memory, and the thread that runs deferred callbacks.
//
// A call waits when the reserved memory is all in flight, or when too many deferred calls are
// pending, which bounds how far a program can run ahead. It never waits on a thread of ferry's,
// since the work that it would wait for may be queued behind it.
#ifndef FY_CALLBACK_CALLS_H
#define FY_CALLBACK_CALLS_H

#include "base/worker.h"
#include "ferry/device_call.h"
#include "manager/device.h"
#include "pinned/reservation.h"

enum {
  // Two calls of any size may be pending: the one in progress, and the one before, whose copies may
  // still be running.
  FY_MIN_PENDING_CALLS = 2,
  // How far a program may run ahead of the calls that it does not wait for.
  FY_MAX_PENDING_CALLS = 1024,
  FY_MAX_PENDING_BYTES = 32 << 20,
  FY_SCRATCH_KINDS = 2, // A ferry_scratch_kind is the index into lists of this length.
};

struct ferry_call_reservation {
  ferry_call_reservation *next;
  struct fy_calls *calls;
  size_t bytes[FY_SCRATCH_KINDS];
};

typedef struct fy_calls {
  ferry_device *device;
  fy_reservation memory[FY_SCRATCH_KINDS];
  fy_blocking_lock resizing; // Held to reserve or trim, and never by a call.

  _Atomic(fy_worker *) worker; // Started when a deferred call is first reserved for or made.
  atomic_uint_fast64_t posted;
  atomic_uint_fast64_t finished;
  atomic_size_t pending_bytes;
  fy_signal call_finished;
  _Atomic(ferry_error *) failure; // The first failure, until ferry_calls_wait takes it.

  // Guarded by the device's mutex.
  ferry_call_reservation *owners; // A trim keeps enough for the largest of these.
  ferry_failure_fn *failure_hook;
  void *failure_context;
} fy_calls;

// Gives the device's state for calls, which is made on first use.
FERRY_CHECKED ferry_error *fy_calls_of(ferry_device *device, fy_calls **out_calls);

// The same, but null if the state has not been made.
static inline fy_calls *fy_calls_find(ferry_device *device) {
  return atomic_load_explicit(&device->calls, memory_order_acquire);
}

#endif
