// Calls into Python for a program's thread that must not take the GIL itself. Whoever holds it may
// be waiting for the program. So another thread makes the call, and may be too late.
#ifndef FY_EXT_CALLS_SIDE_CALL_H
#define FY_EXT_CALLS_SIDE_CALL_H

#include <stdatomic.h>

#include "runtime/core.h"

// The first member of a zeroed struct that holds the call's arguments and results.
typedef struct fy_side_call {
  void (*run)(struct fy_side_call *self);     // It has the GIL, and its exception is dropped.
  void (*destroy)(struct fy_side_call *self); // Either thread may call it, without the GIL.
  ferry_event *done;
  atomic_bool has_thread; // Whether both threads still need it.
} fy_side_call;

// Returns whether `run` has ended in time. Either way, call fy_side_call_release afterwards.
bool fy_side_call_make(fy_side_call *self);
void fy_side_call_release(fy_side_call *self);

#endif
