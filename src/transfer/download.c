#include "transfer/download.h"

#include <stdlib.h>
#include <string.h>

#include "base/trace.h"
#include "transfer/pipeline.h"
#include "value/copies.h"

typedef enum strategy {
  IN_PLACE,    // The CPU reads the device's memory.
  KNOWN_SIZES, // Nothing is dynamic: one pass of the pipeline.
  SIZES_FIRST, // A pass for the sizes, then one for the live elements if they are wanted.
  ALL_AT_ONCE, // Small and dynamic: everything in one block, with one wait.
} strategy;

// The job, `live` and any copy of the views share one allocation.
typedef struct download_job {
  fy_task task;
  fy_download request;
  strategy strategy;
  bool outlives_call;
  bool is_deferred; // Its first chunks are queued by the lane's thread, not by the call.
  int64_t *live;    // Null if the sizes are all static, and the caller does not want them.
  fy_stream_lease lease;
  fy_plan *plan;
  fy_pipeline pipeline;
  ferry_block *payload;
  fy_fence *payload_fence;
  fy_completion completion;
} download_job;

static strategy choose_strategy(const fy_download *request) {
  const ferry_shape *shape = request->tree->value.shape;
  if (fy_works_in_place(request->tree->device, request->stream)) {
    return IN_PLACE;
  }
  if (!request->wants_elements) {
    return SIZES_FIRST;
  }
  if (shape->dynamic_leaf_count == 0) {
    return KNOWN_SIZES;
  }
  return fy_offsets_of(shape)->payload_bytes <= FY_SMALL_PAYLOAD_BYTES ? ALL_AT_ONCE : SIZES_FIRST;
}

// Null when memory runs out.
static download_job *create_job(const fy_download *request, bool outlives_call) {
  const ferry_shape *shape = request->tree->value.shape;
  bool needs_sizes = shape->dynamic_leaf_count > 0 || request->out_dims != NULL;
  size_t live_bytes = needs_sizes ? shape->dim_count * sizeof(int64_t) : 0;
  download_job *self =
      malloc(sizeof *self + live_bytes + (outlives_call ? fy_views_copy_bytes(shape) : 0));
  if (self == NULL) {
    return NULL;
  }
  *self = (download_job){
      .request = *request,
      .strategy = choose_strategy(request),
      .outlives_call = outlives_call,
      .live = needs_sizes ? (int64_t *)(self + 1) : NULL,
      .pipeline = {.sleeps = outlives_call, .may_wait = true},
  };
  if (outlives_call) {
    self->request.views = fy_views_copy(shape, request->views, (char *)(self + 1) + live_bytes);
  }
  return self;
}

static void release_memory(download_job *self) {
  fy_pipeline_release(&self->pipeline);
  ferry_block_release(self->payload);
  free(self->plan);
}

static fy_value fetched_value(const download_job *self) {
  fy_value value = self->request.tree->value;
  value.payload = ferry_block_data(self->payload);
  return value;
}

static ferry_error *request_all_at_once(download_job *self) {
  const fy_tree *tree = self->request.tree;
  FY_TRY(fy_pinned_acquire(tree->device, fy_offsets_of(tree->value.shape)->payload_bytes,
                           &self->payload));
  FY_TRY(fy_copy_value(
      &self->lease, FY_DEVICE_TO_HOST,
      &(fy_value_copy){.to = fetched_value(self), .from = tree->value, .parts = FY_COPY_ALL}));
  return fy_fence_record(&self->lease, self->pipeline.sleeps, &self->payload_fence);
}

static ferry_error *request_by_pipeline(download_job *self) {
  const fy_tree *tree = self->request.tree;
  self->plan = fy_plan_create(tree);
  if (self->plan == NULL) {
    return fy_out_of_memory();
  }
  if (self->strategy == KNOWN_SIZES) {
    FY_TRY(self->live ? fy_plan_decode_sizes(self->plan, tree, self->live) : NULL);
    fy_plan_add_download(self->plan, tree, self->request.views, self->live);
  } else {
    fy_plan_add_sizes(self->plan, tree, NULL);
  }
  // A second pass may run on a lane's thread, which must not allocate, so its staging is taken now.
  bool has_second_pass = self->strategy == SIZES_FIRST && self->request.wants_elements;
  size_t staging_bytes = has_second_pass ? fy_staging_bytes_for_shape(tree->value.shape)
                                         : fy_staging_bytes(self->plan);
  size_t direct_bytes = self->plan->direct_bytes;
  FY_TRY(
      fy_pipeline_acquire(&self->pipeline, tree->device, staging_bytes, direct_bytes, NULL, NULL));
  // Large downloads take turns on the lane's thread, so that their first chunks do not pile up.
  self->is_deferred = self->outlives_call && self->request.stream == NULL &&
                      self->strategy == KNOWN_SIZES &&
                      staging_bytes + direct_bytes > FY_CHUNK_BYTES;
  return self->is_deferred ? NULL : fy_pipeline_request(&self->pipeline, self->plan, &self->lease);
}

// Queues all that must be ordered on the caller's stream.
static ferry_error *request(download_job *self) {
  FY_TRY(fy_stream_lease_open(self->request.tree->device, self->request.stream, FY_DEVICE_TO_HOST,
                              &self->lease));
  switch (self->strategy) {
  case IN_PLACE:
    return NULL;
  case ALL_AT_ONCE:
    return request_all_at_once(self);
  default:
    return request_by_pipeline(self);
  }
}

static ferry_error *receive_sizes(download_job *self) {
  const fy_tree *tree = self->request.tree;
  switch (self->strategy) {
  case IN_PLACE:
    return self->live ? fy_value_read_sizes(&tree->value, self->live) : NULL;
  case ALL_AT_ONCE: {
    FY_TRY(fy_fence_wait(self->payload_fence));
    fy_value fetched = fetched_value(self);
    return fy_value_read_sizes(&fetched, self->live);
  }
  case SIZES_FIRST:
    FY_TRY(fy_pipeline_receive(&self->pipeline, tree->device));
    return fy_plan_decode_sizes(self->plan, tree, self->live);
  default:
    return NULL;
  }
}

static ferry_error *run_second_pass(download_job *self) {
  const fy_tree *tree = self->request.tree;
  fy_plan_clear(self->plan);
  fy_plan_add_download(self->plan, tree, self->request.views, self->live);
  if (self->plan->count == 0) {
    return NULL;
  }
  fy_stream_lease lease;
  FY_TRY(fy_stream_lease_open(tree->device, NULL, FY_DEVICE_TO_HOST, &lease));
  ferry_error *error = fy_pipeline_request(&self->pipeline, self->plan, &lease);
  if (error == NULL) {
    error = fy_pipeline_receive(&self->pipeline, tree->device);
  }
  fy_stream_lease_close(&lease);
  return error;
}

static ferry_error *receive_elements(download_job *self) {
  const fy_tree *tree = self->request.tree;
  if (tree->value.shape->dynamic_leaf_count > 0) {
    FY_TRY(fy_check_fit(tree->value.shape, self->request.views, self->live));
  }
  switch (self->strategy) {
  case IN_PLACE:
  case ALL_AT_ONCE: {
    fy_value on_host = self->strategy == IN_PLACE ? tree->value : fetched_value(self);
    fy_value_decode(&on_host, self->live, self->request.views, tree->device->manager->msb_first);
    return NULL;
  }
  case SIZES_FIRST:
    return run_second_pass(self);
  default:
    if (self->is_deferred) {
      FY_TRY(fy_pipeline_request(&self->pipeline, self->plan, &self->lease));
    }
    return fy_pipeline_receive(&self->pipeline, tree->device);
  }
}

static ferry_error *receive(download_job *self) {
  FY_TRY(receive_sizes(self));
  if (self->request.wants_elements) {
    FY_TRY(receive_elements(self));
  }
  if (self->live != NULL && self->request.out_dims != NULL) {
    memcpy(self->request.out_dims, self->live,
           self->request.tree->value.shape->dim_count * sizeof *self->live);
  }
  return NULL;
}

static void destroy_job(download_job *self) {
  release_memory(self);
  fy_stream_lease_close(&self->lease);
  free(self);
}

ferry_error *fy_download_run(const fy_download *download) {
  download_job *self = create_job(download, false);
  if (self == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = self->strategy == IN_PLACE ? NULL : request(self);
  if (error == NULL) {
    error = receive(self);
  }
  destroy_job(self);
  return error;
}

static void receive_then_finish(fy_task *task) {
  download_job *self = FY_CONTAINER_OF(task, download_job, task);
  const fy_trace_hooks *trace = fy_trace_begin("ferry download");
  ferry_error *error = receive(self);
  fy_trace_end(trace);
  if (error != NULL) {
    error = fy_error_wrap(error, "downloading from %s", self->request.tree->device->label);
  }
  release_memory(self);
  fy_completion_finish(&self->completion, error);
  fy_stream_lease_close(&self->lease);
  free(self);
}

ferry_error *fy_download_start(const fy_download *download, const fy_completion *completion) {
  download_job *self = create_job(download, true);
  if (self == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = request(self);
  if (error != NULL) {
    destroy_job(self);
    return error;
  }
  self->completion = *completion;
  self->task.run = receive_then_finish;
  fy_worker_post(self->lease.lane->worker, &self->task);
  return NULL;
}
