// The public transfers: each checks its arguments, then hands over to an upload or a download.
#include <stdlib.h>

#include "base/trace.h"
#include "transfer/download.h"
#include "transfer/upload.h"

// Ends the call's trace range, and says in any error what was being done.
static ferry_error *conclude(const fy_trace_hooks *trace, const char *doing,
                             const ferry_buffer *buffer, ferry_error *error) {
  fy_trace_end(trace);
  return error ? fy_error_wrap(error, "%s %s", doing, buffer->tree.device->label) : NULL;
}

static fy_upload begin_upload(const fy_tree *tree, ferry_stream *stream) {
  return (fy_upload){.device = tree->device, .stream = stream, .plan = fy_plan_create(tree)};
}

static fy_upload plan_tables(const fy_tree *tree, ferry_stream *stream) {
  fy_upload upload = begin_upload(tree, stream);
  if (upload.plan != NULL) {
    fy_plan_add_tables(upload.plan, tree);
  }
  return upload;
}

static fy_upload plan_value(const fy_tree *tree, ferry_stream *stream, const ferry_view *views) {
  fy_upload upload = begin_upload(tree, stream);
  if (upload.plan != NULL) {
    fy_plan_add_upload(upload.plan, tree, views, !fy_works_in_place(tree->device, stream));
    fy_plan_add_tables(upload.plan, tree);
  }
  return upload;
}

// Work in place needs a plan only for the tables.
static ferry_error *upload_now(const fy_tree *tree, ferry_stream *stream, const ferry_view *views) {
  if (!fy_works_in_place(tree->device, stream)) {
    fy_upload upload = plan_value(tree, stream, views);
    return fy_upload_run(&upload);
  }
  fy_value_encode(&tree->value, views, tree->device->manager->msb_first);
  if (tree->tables == NULL) {
    return NULL;
  }
  fy_upload upload = plan_tables(tree, NULL);
  return fy_upload_run(&upload);
}

// A caller that blocks anyway can wait for a host stream and then do the work itself, which saves
// the staging copy and the thread switches. `*stream` then becomes null.
static ferry_error *catch_up_on_host(ferry_device *device, ferry_stream **stream) {
  if (*stream != NULL && device->driver->capabilities.cpu_addresses_memory) {
    FY_TRY(ferry_stream_synchronize(device, *stream));
    *stream = NULL;
  }
  return NULL;
}

static ferry_error *download_now(fy_download *download) {
  FY_TRY(catch_up_on_host(download->tree->device, &download->stream));
  return fy_download_run(download);
}

ferry_error *ferry_buffer_upload(ferry_buffer *buffer, ferry_stream *stream,
                                 const ferry_view *leaves, size_t count) {
  FY_REQUIRE(buffer);
  FY_TRY(fy_fork_check());
  const fy_trace_hooks *trace = fy_trace_begin("ferry upload");
  ferry_error *error = fy_check_source(buffer->tree.value.shape, leaves, count);
  if (error == NULL) {
    error = catch_up_on_host(buffer->tree.device, &stream);
  }
  fy_registration_uses registered = {0};
  if (error == NULL) {
    error = fy_registration_uses_begin(&registered, buffer->tree.device, leaves, count);
  }
  if (error == NULL) {
    error = upload_now(&buffer->tree, stream, leaves);
  }
  fy_registration_uses_end(&registered);
  return conclude(trace, "uploading to", buffer, error);
}

ferry_error *ferry_buffer_download(ferry_buffer *buffer, ferry_stream *stream,
                                   const ferry_view *leaves, size_t count, int64_t *out_dims) {
  FY_REQUIRE(buffer);
  FY_TRY(fy_fork_check());
  const fy_trace_hooks *trace = fy_trace_begin("ferry download");
  ferry_error *error = fy_check_destination(buffer->tree.value.shape, leaves, count);
  fy_registration_uses registered = {0};
  if (error == NULL) {
    error = fy_registration_uses_begin(&registered, buffer->tree.device, leaves, count);
  }
  if (error == NULL) {
    fy_download download = {&buffer->tree, stream, .wants_elements = true, leaves, out_dims};
    error = download_now(&download);
  }
  fy_registration_uses_end(&registered);
  return conclude(trace, "downloading from", buffer, error);
}

// An asynchronous call's completion, and the event that its caller gets if the call succeeds.
typedef struct submission {
  fy_completion completion;
  ferry_event *event;
} submission;

static ferry_error *hold_arguments(submission *self, ferry_buffer *buffer, const ferry_view *views,
                                   bool wants_event) {
  self->completion.buffer = ferry_buffer_retain(buffer);
  FY_TRY(fy_completion_hold_views(&self->completion, buffer->tree.device, views,
                                  buffer->tree.value.shape->leaf_count));
  return wants_event ? fy_completion_add_event(&self->completion, &self->event) : NULL;
}

static ferry_error *settle(submission *self, ferry_error *error, ferry_event **out_event) {
  if (error != NULL) {
    fy_completion_discard(&self->completion);
    ferry_event_release(self->event);
  } else if (out_event != NULL) {
    *out_event = self->event;
  }
  return error;
}

ferry_error *ferry_buffer_upload_async(ferry_buffer *buffer, ferry_stream *stream,
                                       const ferry_view *leaves, size_t count,
                                       ferry_completion_fn *done, void *context,
                                       ferry_event **out_event) {
  FY_REQUIRE(buffer);
  FY_TRY(fy_fork_check());
  const fy_trace_hooks *trace = fy_trace_begin("ferry start upload");
  submission pending = {.completion = {.done = done, .context = context}};
  ferry_error *error = fy_check_source(buffer->tree.value.shape, leaves, count);
  if (error == NULL) {
    error = hold_arguments(&pending, buffer, leaves, out_event != NULL);
  }
  if (error == NULL) {
    fy_upload upload = plan_value(&buffer->tree, stream, leaves);
    error = fy_upload_start(&upload, &pending.completion);
  }
  return settle(&pending, conclude(trace, "uploading to", buffer, error), out_event);
}

ferry_error *ferry_buffer_download_async(ferry_buffer *buffer, ferry_stream *stream,
                                         const ferry_view *leaves, size_t count, int64_t *out_dims,
                                         ferry_completion_fn *done, void *context,
                                         ferry_event **out_event) {
  FY_REQUIRE(buffer);
  FY_TRY(fy_fork_check());
  const fy_trace_hooks *trace = fy_trace_begin("ferry start download");
  submission pending = {.completion = {.done = done, .context = context}};
  ferry_error *error = fy_check_destination(buffer->tree.value.shape, leaves, count);
  if (error == NULL) {
    error = hold_arguments(&pending, buffer, leaves, out_event != NULL);
  }
  if (error == NULL) {
    fy_download download = {&buffer->tree, stream, .wants_elements = true, leaves, out_dims};
    error = fy_download_start(&download, &pending.completion);
  }
  return settle(&pending, conclude(trace, "downloading from", buffer, error), out_event);
}

static ferry_error *check_dim_count(const ferry_shape *shape, const int64_t *dims, size_t count) {
  if (count != shape->dim_count || (dims == NULL && count > 0)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s has %zu dimensions, but the list of sizes has %zu",
                    fy_shape_brief(shape).text, shape->dim_count, dims ? count : 0);
  }
  return NULL;
}

ferry_error *ferry_buffer_read_sizes(ferry_buffer *buffer, ferry_stream *stream, int64_t *out_dims,
                                     size_t count) {
  FY_REQUIRE(buffer);
  FY_TRY(fy_fork_check());
  const fy_trace_hooks *trace = fy_trace_begin("ferry read sizes");
  const fy_tree *tree = &buffer->tree;
  ferry_error *error = check_dim_count(tree->value.shape, out_dims, count);
  if (error == NULL && count > 0) {
    fy_download download = {.tree = tree, .stream = stream, .out_dims = out_dims};
    error = tree->value.shape->dynamic_leaf_count > 0 ? download_now(&download)
                                                      : fy_value_read_sizes(&tree->value, out_dims);
  }
  return conclude(trace, "reading sizes from", buffer, error);
}

ferry_error *ferry_buffer_read_shape(ferry_buffer *buffer, ferry_stream *stream,
                                     ferry_shape **out_shape) {
  FY_REQUIRE(buffer);
  FY_REQUIRE(out_shape);
  const ferry_shape *shape = buffer->tree.value.shape;
  int64_t *dims = malloc(fy_max(shape->dim_count, 1) * sizeof *dims);
  if (dims == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = ferry_buffer_read_sizes(buffer, stream, dims, shape->dim_count);
  if (error == NULL) {
    error = fy_shape_with_dims(shape, dims, out_shape);
  }
  free(dims);
  return error;
}

static ferry_error *queue_or_run(fy_upload *upload, ferry_buffer *buffer) {
  if (upload->stream == NULL) {
    return fy_upload_run(upload);
  }
  submission pending = {.completion.buffer = ferry_buffer_retain(buffer)};
  return settle(&pending, fy_upload_queue(upload, &pending.completion, NULL), NULL);
}

static ferry_error *check_sizes(const ferry_shape *shape, const int64_t *dims, size_t count) {
  FY_TRY(check_dim_count(shape, dims, count));
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  for (size_t i = 0; count > 0 && i < shape->leaf_count; dims += leaves[i++]->rank) {
    FY_TRY(fy_leaf_check_sizes(leaves[i], i, dims, "given"));
  }
  return NULL;
}

ferry_error *ferry_buffer_write_sizes(ferry_buffer *buffer, ferry_stream *stream,
                                      const int64_t *dims, size_t count) {
  FY_REQUIRE(buffer);
  FY_TRY(fy_fork_check());
  const fy_trace_hooks *trace = fy_trace_begin("ferry write sizes");
  const fy_tree *tree = &buffer->tree;
  ferry_error *error = check_sizes(tree->value.shape, dims, count);
  if (error == NULL && tree->value.shape->dynamic_leaf_count > 0) {
    fy_upload upload = begin_upload(tree, stream);
    if (upload.plan != NULL) {
      fy_plan_add_sizes(upload.plan, tree, dims);
    }
    error = queue_or_run(&upload, buffer);
  }
  return conclude(trace, "writing sizes to", buffer, error);
}

ferry_error *ferry_buffer_write_tables(ferry_buffer *buffer, ferry_stream *stream) {
  FY_REQUIRE(buffer);
  FY_TRY(fy_fork_check());
  const fy_trace_hooks *trace = fy_trace_begin("ferry write tables");
  const fy_tree *tree = &buffer->tree;
  ferry_error *error = NULL;
  if (tree->tables != NULL) {
    fy_upload upload = plan_tables(tree, stream);
    error = queue_or_run(&upload, buffer);
  }
  return conclude(trace, "writing index tables to", buffer, error);
}
