// Every GPU driver call is made inside a scope. The scope keeps its first failure and skips the
// calls after it, and leaving restores the thread's state, so no path needs cleanup of its own.
#ifndef FY_PLATFORM_GPU_SCOPE_H
#define FY_PLATFORM_GPU_SCOPE_H

#include "platform/gpu.h"

struct fy_gpu_scope {
  const fy_gpu *gpu;
  fy_gpu_context *context; // Null outside any one device.
  ferry_error *error;
  bool is_admitted; // The exit gate let this thread in.
  bool has_switched;
  bool has_relaxed;
  int previous_device;
  fy_gpu_capture_mode previous_mode;
};

enum {
  // Makes the context's device current.
  FY_GPU_CURRENT = 1,
  // For calls that allocate or wait. While any thread captures a graph in global mode they would
  // fail and ruin its capture, unless this thread is in relaxed capture mode.
  FY_GPU_RELAXED = 2,
  // Goes on after a fault, to free whatever the driver can still free.
  FY_GPU_TEARDOWN = 4,

  FY_GPU_BLOCKING = FY_GPU_CURRENT | FY_GPU_RELAXED,
  FY_GPU_RELEASING = FY_GPU_BLOCKING | FY_GPU_TEARDOWN,
};

fy_gpu_scope fy_gpu_enter_driver(const fy_gpu *gpu);
fy_gpu_scope fy_gpu_enter(fy_context *context, unsigned flags);
FERRY_CHECKED ferry_error *fy_gpu_leave(fy_gpu_scope *scope);

// Leaves a scope whose caller cannot be told of a failure. The failure becomes a warning, unless
// the device has faulted or the process is exiting or forked.
void fy_gpu_leave_teardown(fy_gpu_scope *scope);

// Turns what the scope has done to the thread into the thread's hold, so that leaving keeps it.
void fy_gpu_keep_as_hold(fy_gpu_scope *scope, ferry_stream *stream, fy_stream_facts facts);
void fy_gpu_let_go(fy_context *context);

// Clears the scope's failure, for optional work.
void fy_gpu_ignore_failure(fy_gpu_scope *scope);

// Whether the scope may make another call.
bool fy_gpu_may_call(fy_gpu_scope *scope);

// Records that `function` returned `status`, latching a fault if it is one, and returns false.
__attribute__((cold)) bool fy_gpu_fail(fy_gpu_scope *scope, const char *function,
                                       fy_gpu_status status);

static inline bool fy_gpu_check(fy_gpu_scope *scope, const char *function, fy_gpu_status status) {
  return status == FY_GPU_SUCCESS || fy_gpu_fail(scope, function, status);
}

// Calls an entry of fy_gpu_api, and is true if that was done and succeeded.
#define FY_GPU_CALL(scope, function, ...)                                                          \
  (fy_gpu_may_call(scope) ? fy_gpu_check((scope), (scope)->gpu->api.function.name,                 \
                                         (scope)->gpu->api.function.call(__VA_ARGS__))             \
                          : false)

#endif
