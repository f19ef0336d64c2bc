// One execution of a custom call, decoded.
//
// A new target defines an fy_target in a file of its own, and is listed in handlers.c. Version
// checks, caching, finding the device and failing the rest of the run are then done for it.
#ifndef FY_XLA_FFI_CALL_H
#define FY_XLA_FFI_CALL_H

#include <inttypes.h>

#include "ferry/stream.h"
#include "xla/ffi/buffers.h"
#include "xla/ffi/runs.h"

typedef struct fy_call {
  const struct fy_target *target;
  const XLA_FFI_CallFrame *frame;
  ferry_platform platform;
  ferry_device *device;
  int64_t device_id;    // The front end's.
  ferry_stream *stream; // Null on the host.
  fy_run run;
  fy_buffers operands;
  fy_buffers results;
} fy_call;

// A call site has state of its own on each thread, which starts zeroed and serves one call at a
// time. It may be dropped between calls or outlive its program, so it must keep nothing alive.
typedef struct fy_target {
  const char *name;
  const char *const *attributes; // Those besides `version`. Ends with null.
  size_t state_bytes;
  // Both may be null. The attributes outlive the state, and `finish` follows a failure too.
  ferry_error *(*prepare)(void *state, const fy_attributes *attributes);
  void (*finish)(void *state);
  ferry_error *(*execute)(void *state, fy_call *call);
} fy_target;

// Puts the target and the device in front of `error`, as is done to what `execute` returns.
FY_FAILURE static inline ferry_error *fy_call_explain(const fy_call *call, ferry_error *error) {
  return fy_error_wrap(error, "%s on device %" PRId64, call->target->name, call->device_id);
}

#endif
