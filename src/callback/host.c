#include "callback/host.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/trace.h"
#include "manager/backlog.h"
#include "platform/hold.h"

void fy_host_zero_tails(const fy_invocation *invocation) {
  const fy_slot *results = fy_invocation_results(invocation);
  for (const fy_slot *slot = results; slot < results + invocation->call.result_count; slot++) {
    size_t bytes = fy_slot_tail_bytes(slot);
    if (bytes > 0) {
      memset((char *)slot->view->data + fy_slot_image_bytes(slot), 0, bytes);
    }
  }
}

// This waits even with no operands, so that the function runs after the program's earlier work.
static ferry_error *download_and_run(fy_staging *staging, const ferry_function *function,
                                     ferry_stream *stream) {
  FY_TRY(fy_staging_open(staging, stream));
  FY_TRY(fy_staging_download(staging));
  FY_TRY(fy_backlog_await(&staging->lease));
  FY_TRY(fy_deferred_await(staging->invocation->call.device, &staging->wait));
  fy_hold hold = fy_hold_suspend();
  ferry_error *error = fy_invocation_run(staging->invocation, function);
  fy_hold_resume(hold);
  return error;
}

ferry_error *fy_host_call_staged(fy_staging *staging, const ferry_function *function,
                                 ferry_stream *stream) {
  ferry_error *error = download_and_run(staging, function, stream);
  bool uploads = error == NULL && staging->invocation->call.result_count > 0;
  if (uploads) {
    error = fy_staging_upload(staging);
  }
  return fy_error_first(error, fy_staging_close(staging, uploads));
}

typedef struct deferred_call {
  fy_deferred base;
  fy_staging staging;
  fy_fence *fence;
  ferry_function *function;
} deferred_call;

// Frees the call. Takes `error` and returns it or, if it is null, any error from closing.
static ferry_error *free_deferred(deferred_call *self, ferry_error *error) {
  error = fy_error_first(error, fy_staging_close(&self->staging, false));
  fy_invocation_destroy(self->staging.invocation);
  free(self);
  return error;
}

static ferry_error *run_deferred(fy_deferred *base) {
  deferred_call *self = FY_CONTAINER_OF(base, deferred_call, base);
  ferry_function *function = self->function;
  ferry_error *error = fy_fence_wait(self->fence);
  fy_stream_lease_close(&self->staging.lease);
  if (error == NULL) {
    const fy_trace_hooks *trace = fy_trace_begin("ferry deferred callback");
    error = fy_invocation_run(self->staging.invocation, function);
    fy_trace_end(trace);
  }
  if (error != NULL) {
    error = fy_signature_explain(self->staging.invocation->signature, error);
  }
  error = free_deferred(self, error);
  fy_entry_end_use(&function->entry);
  return error;
}

static ferry_error *start_download(deferred_call *self, const fy_invocation *model,
                                   ferry_stream *stream) {
  fy_staging *staging = &self->staging;
  staging->invocation = fy_invocation_create(model->signature);
  if (staging->invocation == NULL) {
    return fy_out_of_memory();
  }
  FY_TRY(fy_invocation_place(staging->invocation, model->call.device, staging->operands,
                             model->call.operand_count, NULL, 0));
  FY_TRY(fy_deferred_admit(model->call.device, model->signature->staging_bytes, &staging->wait,
                           &self->base));
  FY_TRY(fy_staging_open(staging, stream));
  FY_TRY(fy_staging_download(staging));
  return fy_fence_record(&staging->lease, true, &self->fence);
}

ferry_error *fy_host_call_deferred(const fy_staging *request, ferry_function *function,
                                   ferry_stream *stream) {
  deferred_call *self = malloc(sizeof *self);
  if (self == NULL) {
    return fy_out_of_memory();
  }
  *self = (deferred_call){.staging = {.operands = request->operands, .wait = request->wait},
                          .function = function};
  ferry_error *error = start_download(self, request->invocation, stream);
  if (error != NULL) {
    return free_deferred(self, error);
  }
  atomic_fetch_add(&function->entry.uses, 1);
  fy_scratch_set_in_flight(self->staging.scratch);
  fy_deferred_post(&self->base, run_deferred);
  return NULL;
}
