#include "platform/gpu_scope.h"

#include "base/fork.h"
#include "base/numbers.h"
#include "platform/exit_gate.h"
#include "platform/hold.h"

_Thread_local fy_hold fy_thread_hold;

// The vendors number their statuses alike, and neither uses a number here for anything else.
typedef struct status_range {
  fy_gpu_status first;
  fy_gpu_status last;
  ferry_code code;
  bool finishes_device;
} status_range;

static const status_range status_ranges[] = {
    {FY_GPU_INVALID_VALUE, FY_GPU_INVALID_VALUE, FERRY_INVALID_ARGUMENT, false},
    {FY_GPU_OUT_OF_MEMORY, FY_GPU_OUT_OF_MEMORY, FERRY_RESOURCE_EXHAUSTED, false},
    {FY_GPU_DEINITIALIZED, FY_GPU_DEINITIALIZED, FERRY_UNAVAILABLE, true},
    {FY_CUDA_DEVICE_UNAVAILABLE, FY_CUDA_DEVICE_UNAVAILABLE, FERRY_UNAVAILABLE, false},
    {FY_GPU_NO_DEVICE, FY_GPU_NO_DEVICE, FERRY_UNAVAILABLE, false},
    {FY_GPU_INVALID_CONTEXT, FY_GPU_INVALID_CONTEXT, FERRY_FAILED_PRECONDITION, false},
    {FY_CUDA_CONTAINED, FY_CUDA_CONTAINED, FERRY_INTERNAL, true},
    {FY_GPU_INVALID_HANDLE, FY_GPU_INVALID_HANDLE, FERRY_INVALID_ARGUMENT, false},
    {FY_GPU_ILLEGAL_ADDRESS, FY_GPU_ILLEGAL_ADDRESS, FERRY_INTERNAL, true},
    {FY_GPU_LAUNCH_TIMEOUT, FY_GPU_LAUNCH_TIMEOUT, FERRY_INTERNAL, true},
    {FY_GPU_CONTEXT_DESTROYED, FY_GPU_CONTEXT_DESTROYED, FERRY_FAILED_PRECONDITION, false},
    {FY_GPU_ASSERT, FY_GPU_ASSERT, FERRY_INTERNAL, true},
    {FY_GPU_ALREADY_REGISTERED, FY_GPU_ALREADY_REGISTERED, FERRY_ALREADY_EXISTS, false},
    {FY_CUDA_HARDWARE_STACK_ERROR, FY_GPU_LAUNCH_FAILED, FERRY_INTERNAL, true},
    {FY_CUDA_TENSOR_MEMORY_LEAK, FY_CUDA_TENSOR_MEMORY_LEAK, FERRY_INTERNAL, true},
    {FY_GPU_NOT_SUPPORTED, FY_GPU_NOT_SUPPORTED, FERRY_UNIMPLEMENTED, false},
    {FY_CUDA_MPS_CLIENT_TERMINATED, FY_CUDA_MPS_CLIENT_TERMINATED, FERRY_INTERNAL, true},
    {FY_GPU_CAPTURE_UNSUPPORTED, FY_GPU_CAPTURE_WRONG_THREAD, FERRY_FAILED_PRECONDITION, false},
    {FY_CUDA_EXTERNAL_DEVICE, FY_CUDA_EXTERNAL_DEVICE, FERRY_INTERNAL, true},
};

static status_range classify(fy_gpu_status status) {
  for (size_t i = 0; i < FY_COUNT_OF(status_ranges); i++) {
    if (status >= status_ranges[i].first && status <= status_ranges[i].last) {
      return status_ranges[i];
    }
  }
  return (status_range){.code = FERRY_INTERNAL};
}

static void finish_device(fy_gpu_scope *scope, ferry_error *reason) {
  scope->error = reason;
  if (scope->context != NULL) {
    fy_cancel_latch(&scope->context->base.fault, reason);
    scope->error = fy_cancel_reason(&scope->context->base.fault);
  }
}

static void refuse_during_exit(fy_gpu_scope *scope) {
  finish_device(scope, fy_error(FERRY_UNAVAILABLE,
                                "the process is exiting, so the %s driver can no longer be called",
                                ferry_platform_name(scope->gpu->vendor->platform)));
}

bool fy_gpu_fail(fy_gpu_scope *scope, const char *function, fy_gpu_status status) {
  const fy_gpu *gpu = scope->gpu;
  const char *name = "error";
  const char *meaning = "the driver gives no reason";
  if (!fy_exit_gate_has_expired()) {
    gpu->vendor->explain(&gpu->api, status, &name, &meaning);
  }
  status_range kind = classify(status);
  ferry_error *error =
      fy_error(kind.code, "%s failed with %s (%d): %s", function, name, status, meaning);
  if (scope->context != NULL) {
    error = fy_error_wrap(error, "%s device %d%s", ferry_platform_name(gpu->vendor->platform),
                          scope->context->base.ordinal,
                          kind.finishes_device ? " can no longer be used" : "");
  }
  if (kind.finishes_device) {
    finish_device(scope, error);
  } else {
    scope->error = error;
  }
  return false;
}

bool fy_gpu_may_call(fy_gpu_scope *scope) {
  if (scope->error == NULL && fy_exit_gate_has_expired()) {
    refuse_during_exit(scope);
  }
  return scope->error == NULL;
}

static void admit(fy_gpu_scope *scope) {
  scope->error = fy_fork_check();
  if (scope->error == NULL) {
    scope->is_admitted = fy_exit_gate_enter();
    if (!scope->is_admitted) {
      refuse_during_exit(scope);
    }
  }
}

fy_gpu_scope fy_gpu_enter_driver(const fy_gpu *gpu) {
  fy_gpu_scope scope = {.gpu = gpu};
  admit(&scope);
  return scope;
}

static void prepare_thread(fy_gpu_scope *scope, unsigned flags) {
  fy_hold *hold = &fy_thread_hold;
  bool is_held = hold->context == &scope->context->base;
  if ((flags & FY_GPU_CURRENT) && !scope->has_switched && !(is_held && hold->is_current)) {
    scope->gpu->vendor->switch_to(scope);
    // A lane's thread runs completions, which are foreign code, so it asks every time.
    if (is_held && hold->stream != NULL) {
      hold->is_current = scope->error == NULL && !scope->has_switched;
    }
  }
  if ((flags & FY_GPU_RELAXED) && !hold->has_relaxed) {
    scope->previous_mode = FY_GPU_CAPTURE_MODE_RELAXED;
    scope->has_relaxed = FY_GPU_CALL(scope, exchange_capture_mode, &scope->previous_mode);
  }
}

fy_gpu_scope fy_gpu_enter(fy_context *context, unsigned flags) {
  fy_gpu_scope scope = {
      .gpu = FY_CONTAINER_OF(context->driver, fy_gpu, driver),
      .context = FY_CONTAINER_OF(context, fy_gpu_context, base),
  };
  admit(&scope);
  if (scope.error == NULL && !(flags & FY_GPU_TEARDOWN)) {
    scope.error = fy_cancel_reason(&context->fault);
  }
  prepare_thread(&scope, flags);
  // A teardown is never retried, so stopping it for a failure to prepare the thread would leak.
  if (scope.error != NULL && scope.is_admitted && (flags & FY_GPU_TEARDOWN)) {
    fy_gpu_ignore_failure(&scope);
    prepare_thread(&scope, flags);
    fy_gpu_ignore_failure(&scope);
  }
  return scope;
}

void fy_gpu_ignore_failure(fy_gpu_scope *scope) {
  ferry_error_destroy(scope->error);
  scope->error = NULL;
}

static void warn_of_failure(fy_gpu_scope *scope) {
  if (scope->error == NULL) {
    return;
  }
  bool has_faulted = scope->context != NULL && atomic_load(&scope->context->base.fault.reason);
  if (scope->is_admitted && !has_faulted) {
    fy_warn("while cleaning up: %s", ferry_error_message(scope->error));
  }
  fy_gpu_ignore_failure(scope);
}

// A failure to restore the thread only warns. The scope's work is done, and if it reported a
// failure the caller would leak whatever the work made.
ferry_error *fy_gpu_leave(fy_gpu_scope *scope) {
  ferry_error *error = scope->error;
  scope->error = NULL;
  if (scope->has_relaxed) {
    FY_GPU_CALL(scope, exchange_capture_mode, &scope->previous_mode);
    warn_of_failure(scope);
  }
  if (scope->has_switched) {
    scope->gpu->vendor->switch_back(scope);
    warn_of_failure(scope);
  }
  if (scope->is_admitted) {
    fy_exit_gate_leave();
  }
  return error;
}

void fy_gpu_keep_as_hold(fy_gpu_scope *scope, ferry_stream *stream, fy_stream_facts facts) {
  fy_thread_hold = (fy_hold){.context = &scope->context->base,
                             .stream = stream,
                             .facts = facts,
                             .is_current = stream != NULL,
                             .has_switched = scope->has_switched,
                             .has_relaxed = scope->has_relaxed,
                             .previous_device = scope->previous_device,
                             .previous_mode = scope->previous_mode};
  scope->has_switched = false;
  scope->has_relaxed = false;
}

void fy_gpu_let_go(fy_context *context) {
  fy_hold hold = fy_hold_suspend();
  if (!hold.has_switched && !hold.has_relaxed) {
    return;
  }
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_TEARDOWN);
  scope.has_switched = hold.has_switched && scope.is_admitted;
  scope.has_relaxed = hold.has_relaxed && scope.is_admitted;
  scope.previous_device = hold.previous_device;
  scope.previous_mode = hold.previous_mode;
  fy_gpu_leave_teardown(&scope);
}

void fy_gpu_leave_teardown(fy_gpu_scope *scope) {
  scope->error = fy_gpu_leave(scope);
  warn_of_failure(scope);
}
