// What a device keeps for its calls: room, and the thread that runs deferred callbacks.
//
// A call waits when the room is full of blocks that streams will give back, or when too many
// deferred calls are pending, which bounds how far a program can run ahead. It never does so on a
// thread of ferry's, since what it would wait for may be queued behind it.
#ifndef FY_CALLBACK_SERVICE_H
#define FY_CALLBACK_SERVICE_H

#include "base/worker.h"
#include "ferry/callback.h"
#include "transfer/sublet.h"

enum {
  // Whatever their size: the call in progress, and the last, whose copies may still be running.
  FY_MIN_PENDING_CALLS = 2,
  // How far a program may run ahead of the calls that do not wait, and the room that that is worth.
  FY_MAX_PENDING_CALLS = 1024,
  FY_MAX_PENDING_BYTES = 32 << 20,
  FY_MIN_CALL_ROOM_BYTES = 1 << 20,
};

typedef struct fy_call_room {
  fy_pool *pool;
  size_t limit_bytes;
  fy_blocking_lock resizing;    // Taken to reserve or trim, and never by a call.
  atomic_size_t reserved_bytes; // In one piece.
  atomic_size_t handed_over_blocks;
  fy_signal block_returned;
} fy_call_room;

typedef struct fy_service {
  fy_tenant tenant;
  ferry_device *device;
  fy_sublet sublet;
  fy_call_room pinned;
  fy_call_room on_device;

  _Atomic(fy_worker *) worker; // Started by the first deferred call.
  atomic_uint_fast64_t posted;
  atomic_uint_fast64_t finished;
  atomic_size_t pending_bytes;
  fy_signal call_finished;
  _Atomic(ferry_error *) failure; // The first that nobody has been given.

  // Guarded by the device's mutex.
  ferry_failure_fn *failure_hook;
  void *failure_context;
} fy_service;

// Made on first use. Null when memory runs out.
fy_service *fy_service_of(ferry_device *device);

// Null if no call has needed one.
static inline fy_service *fy_service_find(ferry_device *device) {
  return (fy_service *)atomic_load_explicit(&device->calls, memory_order_acquire);
}

#endif
