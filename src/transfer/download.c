#include "transfer/download.h"

#include <stdlib.h>
#include <string.h>

#include "base/trace.h"
#include "transfer/payload.h"
#include "transfer/pipeline.h"

typedef enum strategy {
  IN_PLACE,    // The CPU reads the device's memory.
  KNOWN_SIZES, // Nothing is dynamic: one pass of the pipeline.
  SIZES_FIRST, // A pass for the sizes, then one for the live elements if they are wanted.
  ALL_AT_ONCE, // Small and dynamic: everything in one block, with one wait.
} strategy;

// One allocation, with `live` and any copy of the views behind it.
typedef struct job {
  fy_task task;
  fy_download request;
  strategy strategy;
  int64_t *live;
  fy_route route;
  fy_plan *plan;
  fy_pipeline pipeline;
  ferry_block *payload;
  fy_fence *payload_fence;
  fy_ending ending;
} job;

static strategy choose_strategy(const fy_download *request) {
  const ferry_shape *shape = request->tree->shape;
  if (fy_works_in_place(request->tree->device, request->stream)) {
    return IN_PLACE;
  }
  if (!request->wants_elements) {
    return SIZES_FIRST;
  }
  if (shape->dynamic_leaf_count == 0) {
    return KNOWN_SIZES;
  }
  return fy_payload_bytes(shape) <= FY_SMALL_PAYLOAD_BYTES ? ALL_AT_ONCE : SIZES_FIRST;
}

// Null when memory runs out.
static job *create_job(const fy_download *request, bool outlives_call) {
  const ferry_shape *shape = request->tree->shape;
  size_t live_bytes = shape->dim_count * sizeof(int64_t);
  job *self = malloc(sizeof *self + live_bytes + (outlives_call ? fy_views_copy_bytes(shape) : 0));
  if (self == NULL) {
    return NULL;
  }
  *self = (job){
      .request = *request,
      .strategy = choose_strategy(request),
      .live = (int64_t *)(self + 1),
      .pipeline.sleeps = outlives_call,
  };
  if (outlives_call) {
    self->request.views = fy_views_copy(shape, request->views, self->live + shape->dim_count);
  }
  return self;
}

static void release_memory(job *self) {
  fy_pipeline_release(&self->pipeline);
  ferry_block_release(self->payload);
  free(self->plan);
}

static ferry_error *request_all_at_once(job *self) {
  const fy_tree *tree = self->request.tree;
  FY_TRY(fy_stock_acquire(tree->device, &(fy_stock){0}, fy_payload_bytes(tree->shape),
                          &self->payload));
  fy_batch batch;
  FY_TRY(fy_batch_init(&batch, fy_payload_most_copies(tree->shape)));
  fy_payload_capture(&batch, tree->shape, tree->leaves, ferry_block_data(self->payload));
  ferry_error *error = fy_route_copy(&self->route, FY_DEVICE_TO_HOST, batch.copies, batch.count);
  fy_batch_destroy(&batch);
  if (error != NULL) {
    return fy_route_abandon(&self->route, error);
  }
  return fy_route_mark(&self->route, self->pipeline.sleeps, &self->payload_fence);
}

static ferry_error *request_by_pipeline(job *self) {
  const fy_tree *tree = self->request.tree;
  self->plan = fy_plan_create(tree);
  if (self->plan == NULL) {
    return fy_out_of_memory();
  }
  if (self->strategy == KNOWN_SIZES) {
    FY_TRY(fy_plan_decode_sizes(self->plan, tree, self->live));
    fy_plan_add_download(self->plan, tree, self->request.views, self->live, FY_PLAN_LENT);
  } else {
    fy_plan_add_sizes(self->plan, tree, NULL);
  }
  // A second pass may run on a lane's thread, which must not allocate, so it is provided for now.
  bool has_second_pass = self->strategy == SIZES_FIRST && self->request.wants_elements;
  size_t staging_bytes =
      has_second_pass ? fy_staging_bytes_for_shape(tree->shape) : fy_staging_bytes(self->plan);
  FY_TRY(fy_pipeline_acquire(&self->pipeline, tree->device, &(fy_stock){0}, staging_bytes));
  return fy_pipeline_request(&self->pipeline, self->plan, &self->route);
}

// Queues all that must be ordered on the caller's stream.
static ferry_error *request(job *self) {
  FY_TRY(fy_route_open(self->request.tree->device, self->request.stream, FY_DEVICE_TO_HOST,
                       &self->route));
  switch (self->strategy) {
  case IN_PLACE:
    return NULL;
  case ALL_AT_ONCE:
    return request_all_at_once(self);
  default:
    return request_by_pipeline(self);
  }
}

static ferry_error *receive_sizes(job *self) {
  const fy_tree *tree = self->request.tree;
  switch (self->strategy) {
  case IN_PLACE:
    return fy_tree_load_sizes(tree, self->live);
  case ALL_AT_ONCE:
    FY_TRY(fy_fence_wait(self->payload_fence));
    return fy_payload_decode_sizes(tree->shape, ferry_block_data(self->payload), self->live);
  case SIZES_FIRST:
    FY_TRY(fy_pipeline_receive(&self->pipeline, tree->device));
    return fy_plan_decode_sizes(self->plan, tree, self->live);
  default:
    return NULL;
  }
}

static void deliver_payload(const job *self) {
  const fy_tree *tree = self->request.tree;
  const ferry_shape *const *leaves = fy_leaves_of(tree->shape);
  const char *payload = ferry_block_data(self->payload);
  const int64_t *live = self->live;
  size_t end = 0;
  for (size_t i = 0; i < tree->shape->leaf_count; live += leaves[i++]->rank) {
    fy_leaf_decode(leaves[i], payload + fy_payload_place(&end, leaves[i]), live,
                   fy_region_is_padded(leaves[i], &tree->leaves[i]),
                   tree->device->manager->msb_first, &self->request.views[i]);
  }
}

static ferry_error *run_second_pass(job *self) {
  const fy_tree *tree = self->request.tree;
  fy_plan_clear(self->plan);
  fy_plan_add_download(self->plan, tree, self->request.views, self->live, FY_PLAN_LENT);
  if (self->plan->count == 0) {
    return NULL;
  }
  fy_route route;
  FY_TRY(fy_route_open(tree->device, NULL, FY_DEVICE_TO_HOST, &route));
  ferry_error *error = fy_pipeline_request(&self->pipeline, self->plan, &route);
  if (error == NULL) {
    error = fy_pipeline_receive(&self->pipeline, tree->device);
  }
  fy_route_close(&route);
  return error;
}

static ferry_error *receive_elements(job *self) {
  const fy_tree *tree = self->request.tree;
  if (tree->shape->dynamic_leaf_count > 0) {
    FY_TRY(fy_check_room(tree->shape, self->request.views, self->live));
  }
  switch (self->strategy) {
  case IN_PLACE:
    fy_tree_load(tree, self->live, self->request.views);
    return NULL;
  case ALL_AT_ONCE:
    deliver_payload(self);
    return NULL;
  case SIZES_FIRST:
    return run_second_pass(self);
  default:
    return fy_pipeline_receive(&self->pipeline, tree->device);
  }
}

static ferry_error *receive(job *self) {
  FY_TRY(receive_sizes(self));
  if (self->request.wants_elements) {
    FY_TRY(receive_elements(self));
  }
  if (self->request.out_dims != NULL) {
    memcpy(self->request.out_dims, self->live,
           self->request.tree->shape->dim_count * sizeof *self->live);
  }
  return NULL;
}

static void destroy_job(job *self) {
  release_memory(self);
  fy_route_close(&self->route);
  free(self);
}

ferry_error *fy_download_run(const fy_download *download) {
  job *self = create_job(download, false);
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
  job *self = FY_CONTAINER_OF(task, job, task);
  const fy_trace_hooks *trace = fy_trace_begin("ferry download");
  ferry_error *error = receive(self);
  fy_trace_end(trace);
  if (error != NULL) {
    error = fy_error_wrap(error, "downloading from %s", self->request.tree->device->label);
  }
  release_memory(self);
  fy_ending_finish(&self->ending, error);
  fy_route_close(&self->route);
  free(self);
}

ferry_error *fy_download_start(const fy_download *download, const fy_ending *ending) {
  job *self = create_job(download, true);
  if (self == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = request(self);
  if (error != NULL) {
    destroy_job(self);
    return error;
  }
  self->ending = *ending;
  self->task.run = receive_then_finish;
  fy_route_post(&self->route, &self->task);
  return NULL;
}
