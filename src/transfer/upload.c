#include "transfer/upload.h"

#include <stdlib.h>

#include "base/trace.h"
#include "manager/backlog.h"

typedef struct upload_job {
  fy_task task;
  fy_plan *plan;
  bool in_place;
  fy_stream_lease lease;
  fy_pipeline pipeline;
  fy_completion completion;
  fy_reservation *in_flight_from;
} upload_job;

static void encode_in_place(const fy_plan *plan) {
  fy_batch batch;
  fy_batch_begin(&batch, plan->host_bytes);
  batch.whole_bytes = plan->host_bytes;
  for (size_t i = 0; i < plan->count; i++) {
    const fy_segment *segment = &plan->segments[i];
    fy_segment_encode(&batch, segment, 0, segment->bytes, segment->device);
  }
  fy_batch_finish(&batch);
}

// Takes all the memory that the job will need, so that a lane's thread never allocates it.
static ferry_error *prepare(upload_job *self, fy_upload *upload) {
  FY_TRY(fy_stream_lease_open(upload->device, upload->stream, FY_HOST_TO_DEVICE, &self->lease));
  return self->in_place
             ? NULL
             : fy_pipeline_acquire(&self->pipeline, upload->device, fy_staging_bytes(self->plan),
                                   self->plan->direct_bytes, upload->reservation,
                                   upload->allocation);
}

static void release(upload_job *self) {
  fy_pipeline_release(&self->pipeline);
  fy_stream_lease_close(&self->lease);
  free(self->plan);
}

static ferry_error *send_and_await(upload_job *self) {
  if (self->in_place) {
    encode_in_place(self->plan);
    return NULL;
  }
  FY_TRY(fy_pipeline_send(&self->pipeline, self->plan, &self->lease));
  return fy_pipeline_await(&self->pipeline);
}

ferry_error *fy_upload_run(fy_upload *upload) {
  if (upload->plan == NULL) {
    return fy_out_of_memory();
  }
  upload_job self = {.plan = upload->plan,
                     .in_place = fy_works_in_place(upload->device, upload->stream),
                     .pipeline.may_wait = true};
  ferry_error *error = self.in_place ? NULL : prepare(&self, upload);
  if (error == NULL) {
    error = send_and_await(&self);
  }
  release(&self);
  return error;
}

static void finish(upload_job *self, ferry_error *error) {
  fy_pipeline_release(&self->pipeline);
  fy_completion_finish(&self->completion, error);
  release(self);
  free(self);
}

static void await_then_finish(fy_task *task) {
  upload_job *self = FY_CONTAINER_OF(task, upload_job, task);
  finish(self, fy_pipeline_await(&self->pipeline));
}

static void send_then_finish(fy_task *task) {
  upload_job *self = FY_CONTAINER_OF(task, upload_job, task);
  const fy_trace_hooks *trace = fy_trace_begin("ferry upload");
  ferry_error *error = send_and_await(self);
  fy_trace_end(trace);
  finish(self, error);
}

static void recycle(void *context, ferry_error *error) {
  upload_job *self = context;
  fy_pipeline_release_fences(&self->pipeline);
  fy_pipeline_release(&self->pipeline);
  fy_reservation_end_flight(self->in_flight_from);
  finish(self, error);
}

static void leave_to_backlog(upload_job *self, fy_reservation *reservation) {
  self->in_flight_from = reservation;
  fy_reservation_begin_flight(reservation);
  fy_stream_lease lease = self->lease; // The job may be gone before the lease is closed.
  self->lease.lane = NULL;
  fy_backlog_add(&lease, fy_fence_retain(fy_pipeline_last_fence(&self->pipeline)), recycle, self);
}

static ferry_error *submit(fy_upload *upload, bool in_background, const fy_completion *completion,
                           fy_fence **out_fence) {
  upload_job *self = upload->plan ? calloc(1, sizeof *self) : NULL;
  if (self == NULL) {
    free(upload->plan);
    return fy_out_of_memory();
  }
  self->task.run = in_background ? send_then_finish : await_then_finish;
  self->plan = upload->plan;
  self->in_place = in_background && fy_works_in_place(upload->device, upload->stream);
  self->pipeline.sleeps = true;
  // A borrowed stream may be far behind, and all of its work must be queued during the call.
  self->pipeline.may_wait = upload->stream == NULL;
  self->completion = *completion;

  ferry_error *error = prepare(self, upload);
  self->lease.is_followed = out_fence != NULL;
  if (error == NULL && !in_background) {
    error = fy_pipeline_send(&self->pipeline, self->plan, &self->lease);
  }
  if (error != NULL) {
    release(self);
    free(self);
    return error;
  }
  if (out_fence != NULL) {
    *out_fence = fy_fence_retain(fy_pipeline_last_fence(&self->pipeline));
  }
  if (upload->only_recycles && fy_has_backlog(upload->device) && !upload->allocation->has_spilled) {
    leave_to_backlog(self, upload->reservation);
  } else {
    fy_worker_post(self->lease.lane->worker, &self->task);
  }
  return NULL;
}

ferry_error *fy_upload_queue(fy_upload *upload, const fy_completion *completion,
                             fy_fence **out_fence) {
  return submit(upload, false, completion, out_fence);
}

ferry_error *fy_upload_start(fy_upload *upload, const fy_completion *completion) {
  bool in_background =
      upload->plan != NULL && upload->stream == NULL &&
      (upload->device->driver->capabilities.cpu_addresses_memory ||
       fy_staging_bytes(upload->plan) + upload->plan->direct_bytes > FY_CHUNK_BYTES);
  return submit(upload, in_background, completion, NULL);
}
