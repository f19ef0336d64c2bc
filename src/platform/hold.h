// A thread can hold a device, so that the primitives need not prepare the thread again and again.
//
// A program's thread holds it for one call, with the stream that it has checked. A lane's thread
// holds it for life, with no stream, and stays in relaxed capture mode.
#ifndef FY_PLATFORM_HOLD_H
#define FY_PLATFORM_HOLD_H

#include "platform/driver.h"

// Zeroed memory holds nothing.
typedef struct fy_hold {
  fy_context *context;
  ferry_stream *stream;
  fy_stream_facts facts;
  bool is_current; // No foreign code has run since the device was last seen to be current.
  unsigned depth;  // How many holds were asked for within this one.

  // What letting go must undo.
  bool has_switched;
  bool has_relaxed;
  int previous_device;
  int previous_mode;
} fy_hold;

extern _Thread_local fy_hold fy_thread_hold;

// These two go around a user's function, which may change the current device or take a hold of its
// own.
static inline fy_hold fy_hold_suspend(void) {
  fy_hold hold = fy_thread_hold;
  fy_thread_hold = (fy_hold){0};
  return hold;
}

static inline void fy_hold_resume(fy_hold hold) {
  hold.is_current = false;
  fy_thread_hold = hold;
}

#endif
