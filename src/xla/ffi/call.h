// An fy_target implements one kind of custom call, and an fy_call is one execution of it.
//
// To add a target, define an fy_target and list it in handlers.c. dispatch.c then checks versions,
// caches the call site, finds the device and stops the rest of the run after a failure.
#ifndef FY_XLA_FFI_CALL_H
#define FY_XLA_FFI_CALL_H

#include <inttypes.h>

#include "ferry/stream.h"
#include "xla/ffi/buffers.h"
#include "xla/ffi/runs.h"

// A call's attributes `devices`, `meets` and `awaited`, which joint_stop.h is about.
typedef struct fy_joint_options {
  size_t device_count;
  bool meets;
  bool is_awaited;
} fy_joint_options;

typedef struct fy_call {
  const struct fy_target *target;
  const XLA_FFI_CallFrame *frame;
  ferry_platform platform;
  ferry_device *device;
  int64_t device_id;     // The front end calls the device by this number.
  ferry_stream *stream;  // It is null on the host platform.
  bool has_entered;      // Whether ferry_stream_enter accepted the stream.
  bool has_finished_run; // Whether it was the device's last, and has the run's outcome as its own.
  fy_joint_options joint;
  fy_run run;
  fy_buffers operands;
  fy_buffers results;
} fy_call;

// A target keeps state for each call site on each thread. The state starts zeroed and serves one
// call at a time. It may be dropped between calls or outlive its program, so it must keep nothing
// alive.
typedef struct fy_target {
  const char *name;
  bool is_write;      // Whether its `feed` attribute names an outfeed.
  bool is_stop_point; // Whether it only steers the run, and so names no feed or function.
  // This null-terminated list names the attributes that it accepts besides `version`.
  const char *const *attributes;
  size_t state_bytes;
  // `prepare` and `finish` may be null. The attributes outlive the state, and `finish` is called
  // even if `prepare` failed.
  ferry_error *(*prepare)(void *state, const fy_attributes *attributes);
  void (*finish)(void *state);
  ferry_error *(*execute)(void *state, fy_call *call);
} fy_target;

// Takes `error`, and puts the target's name and the device in front of it. An error that `execute`
// returns gets this prefix anyway.
FY_FAILURE static inline ferry_error *fy_call_explain(const fy_call *call, ferry_error *error) {
  return fy_error_wrap(error, "%s on device %" PRId64, call->target->name, call->device_id);
}

#endif
