#include "callback/kernel.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "ferry/device_call.h"
#include "manager/backlog.h"
#include "platform/hold.h"

// Memory from the site's allocator.
typedef struct allocator_block {
  struct allocator_block *next;
  void *data;
  size_t bytes;
} allocator_block;

// What ferry_call_allocate_scratch needs while a kernel runs.
typedef struct fy_kernel_run {
  fy_staging *staging;
  allocator_block *allocations;
} fy_kernel_run;

static ferry_error *allocate(fy_invocation *invocation, size_t bytes, void **out_data) {
  const ferry_allocator *allocator = &invocation->signature->allocator;
  allocator_block *made = calloc(1, sizeof *made);
  if (made == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = allocator->allocate(
      allocator->context, ferry_device_ordinal(invocation->call.device), bytes, 0, &made->data);
  if (error != NULL || made->data == NULL) {
    free(made);
    return error ? error : fy_error(FERRY_RESOURCE_EXHAUSTED, "the allocator gave null");
  }
  made->bytes = bytes;
  made->next = invocation->kernel_run->allocations;
  invocation->kernel_run->allocations = made;
  *out_data = made->data;
  return NULL;
}

static void deallocate_all(const fy_invocation *invocation, allocator_block *allocations) {
  const ferry_allocator *allocator = &invocation->signature->allocator;
  for (allocator_block *made = allocations, *next; made != NULL; made = next) {
    allocator->deallocate(allocator->context, ferry_device_ordinal(invocation->call.device),
                          made->data, made->bytes);
    next = made->next;
    free(made);
  }
}

ferry_error *ferry_call_allocate_scratch(ferry_call *call, ferry_scratch_kind kind, size_t bytes,
                                         void **out_data) {
  FY_REQUIRE(call);
  FY_REQUIRE(out_data);
  fy_invocation *invocation = FY_CONTAINER_OF(call, fy_invocation, call);
  if (invocation->kernel_run == NULL) {
    return fy_error(FERRY_FAILED_PRECONDITION, "%s is only for a kernel that is running", __func__);
  }
  if (kind != FERRY_SCRATCH_DEVICE && kind != FERRY_SCRATCH_PINNED) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the kind of scratch is %d; it must be 0 (device) or 1 (pinned)", (int)kind);
  }
  if (bytes == 0) {
    *out_data = NULL;
    return NULL;
  }
  fy_staging *staging = invocation->kernel_run->staging;
  ferry_error *error =
      kind == FERRY_SCRATCH_DEVICE && invocation->signature->allocator.allocate != NULL
          ? allocate(invocation, bytes, out_data)
          : fy_scratch_acquire(call->device, kind, bytes, &staging->wait, &staging->scratch,
                               out_data);
  return error ? fy_error_wrap(error, "allocating %zu bytes of %s scratch", bytes,
                               kind == FERRY_SCRATCH_PINNED ? "pinned" : "device")
               : NULL;
}

static ferry_error *launch(fy_staging *staging, const ferry_function *function,
                           ferry_stream *stream) {
  fy_invocation *invocation = staging->invocation;
  fy_kernel_run run = {.staging = staging};
  invocation->call.stream = stream;
  invocation->call.operand_regions = staging->operands;
  invocation->call.result_regions = staging->results;
  invocation->kernel_run = &run;
  fy_hold hold = fy_hold_suspend();
  ferry_error *error = fy_invocation_run(invocation, function);
  invocation->kernel_run = NULL;
  deallocate_all(invocation, run.allocations);
  fy_hold_resume(hold);
  return error;
}

static ferry_error *fetch_sizes(fy_staging *staging, ferry_stream *stream) {
  FY_TRY(fy_staging_open(staging, stream));
  if (staging->invocation->call.operand_shape->dynamic_leaf_count == 0) {
    return NULL;
  }
  FY_TRY(fy_staging_download(staging));
  return fy_backlog_await(&staging->lease);
}

ferry_error *fy_kernel_call(fy_staging *staging, const ferry_function *function,
                            ferry_stream *stream) {
  if (fy_works_in_place(staging->invocation->call.device, stream)) {
    ferry_error *error = launch(staging, function, NULL);
    fy_scratch_release(staging->scratch);
    return error;
  }
  ferry_error *error = fetch_sizes(staging, stream);
  bool launches = error == NULL;
  if (launches) {
    error = launch(staging, function, stream);
  }
  if (error == NULL) {
    error = fy_staging_upload(staging);
  }
  return fy_error_first(error, fy_staging_close(staging, launches));
}
