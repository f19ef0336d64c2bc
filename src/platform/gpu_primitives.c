// Copies, streams and events on either vendor's GPU.
#include "base/numbers.h"
#include "platform/borrowed.h"
#include "platform/gpu_scope.h"
#include "platform/hold.h"

static bool copy_one(fy_gpu_scope *scope, ferry_stream *stream, fy_direction direction,
                     const fy_copy *one) {
  void *source = (void *)one->source;
  if (direction == FY_HOST_TO_DEVICE) {
    return FY_GPU_CALL(scope, upload, one->destination, source, one->bytes, stream);
  }
  if (direction == FY_DEVICE_TO_HOST) {
    return FY_GPU_CALL(scope, download, one->destination, source, one->bytes, stream);
  }
  return FY_GPU_CALL(scope, copy_on_device, one->destination, source, one->bytes, stream);
}

static ferry_error *copy_failure(ferry_error *cause, fy_direction direction, const fy_copy *copies,
                                 size_t count) {
  static const char *const directions[] = {
      [FY_HOST_TO_DEVICE] = "to",
      [FY_DEVICE_TO_HOST] = "from",
      [FY_DEVICE_TO_DEVICE] = "within",
  };
  size_t bytes = 0;
  for (size_t i = 0; i < count; i++) {
    bytes = fy_saturating_add(bytes, copies[i].bytes);
  }
  return fy_error_wrap(cause, "cannot copy %zu bytes %s the device", bytes, directions[direction]);
}

static ferry_error *copy(fy_context *context, ferry_stream *stream, fy_direction direction,
                         const fy_copy *copies, size_t count) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_CURRENT);
  const fy_gpu_vendor *vendor = scope.gpu->vendor;
  size_t queued = count > 1 && vendor->copy_in_batches != NULL
                      ? vendor->copy_in_batches(&scope, stream, copies, count)
                      : 0;
  while (queued < count && copy_one(&scope, stream, direction, &copies[queued])) {
    queued++;
  }
  ferry_error *error = fy_gpu_leave(&scope);
  return error ? copy_failure(error, direction, copies, count) : NULL;
}

static ferry_error *fill(fy_context *context, ferry_stream *stream, void *data, uint8_t value,
                         size_t bytes) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_CURRENT);
  if (bytes > 0) {
    FY_GPU_CALL(&scope, fill, data, value, bytes, stream);
  }
  return fy_gpu_leave(&scope);
}

// The stream is non-blocking, or it would wait for other libraries' work on the default stream.
static ferry_error *stream_create(fy_context *context, bool for_copies, ferry_stream **out_stream) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_BLOCKING);
  ferry_stream *stream = NULL;
  if (for_copies && scope.gpu->vendor->create_copy_stream != NULL) {
    scope.gpu->vendor->create_copy_stream(&scope, &stream);
  } else {
    FY_GPU_CALL(&scope, stream_create, &stream, FY_GPU_STREAM_NON_BLOCKING);
  }
  if (scope.error == NULL) {
    *out_stream = stream;
  }
  return fy_gpu_leave(&scope);
}

static void stream_destroy(fy_context *context, ferry_stream *stream) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_RELEASING);
  FY_GPU_CALL(&scope, stream_destroy, stream);
  fy_gpu_leave_teardown(&scope);
}

static ferry_error *stream_synchronize(fy_context *context, ferry_stream *stream) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_BLOCKING);
  FY_GPU_CALL(&scope, stream_synchronize, stream);
  return fy_gpu_leave(&scope);
}

static ferry_error *stream_wait(fy_context *context, ferry_stream *stream, fy_native_event *event) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_CURRENT);
  FY_GPU_CALL(&scope, stream_wait, stream, event, 0);
  return fy_gpu_leave(&scope);
}

static ferry_error *stream_ordinal(const fy_driver *driver, ferry_stream *stream,
                                   int32_t *out_ordinal) {
  FY_TRY(fy_refuse_default_stream(stream));
  fy_gpu_scope scope = fy_gpu_enter_driver(FY_CONTAINER_OF(driver, fy_gpu, driver));
  int32_t ordinal = scope.gpu->vendor->stream_ordinal(&scope, stream);
  FY_TRY(fy_gpu_leave(&scope));
  *out_ordinal = ordinal;
  return NULL;
}

static ferry_error *refuse_foreign_stream(fy_context *context, ferry_stream *stream) {
  int32_t ordinal = -1;
  FY_TRY(stream_ordinal(context->driver, stream, &ordinal));
  FY_TRY(fy_refuse_other_device(context, ordinal));
  return fy_error(FERRY_INVALID_ARGUMENT,
                  "the stream is not in the primary context of device %d, where ferry and XLA work",
                  ordinal);
}

// The capture is asked about first, since other questions can ruin it.
static ferry_error *check_and_hold(fy_context *context, ferry_stream *stream, bool holds,
                                   fy_stream_facts *out_facts) {
  FY_TRY(fy_refuse_default_stream(stream));
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_CURRENT);
  fy_gpu_capture_status capture = FY_GPU_CAPTURE_STATUS_NONE;
  bool is_ours = FY_GPU_CALL(&scope, stream_is_capturing, stream, &capture) &&
                 capture == FY_GPU_CAPTURE_STATUS_NONE &&
                 scope.gpu->vendor->owns_stream(&scope, stream, out_facts);
  if (is_ours && holds) {
    fy_gpu_keep_as_hold(&scope, stream, *out_facts);
  }
  FY_TRY(fy_gpu_leave(&scope));
  if (capture != FY_GPU_CAPTURE_STATUS_NONE) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "the stream is being captured into a graph, and a transfer cannot be replayed; "
                    "end the capture first, or use another stream");
  }
  return is_ours ? NULL : refuse_foreign_stream(context, stream);
}

static ferry_error *stream_check(fy_context *context, ferry_stream *stream,
                                 fy_stream_facts *out_facts) {
  const fy_hold *hold = &fy_thread_hold;
  if (hold->context != context || hold->stream != stream || stream == NULL) {
    return check_and_hold(context, stream, false, out_facts);
  }
  *out_facts = hold->facts;
  return fy_cancel_reason(&context->fault);
}

static ferry_error *hold(fy_context *context, ferry_stream *stream) {
  fy_stream_facts facts = {0};
  if (stream != NULL) {
    return check_and_hold(context, stream, true, &facts);
  }
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_BLOCKING);
  if (scope.error == NULL) {
    fy_gpu_keep_as_hold(&scope, NULL, facts);
  }
  return fy_gpu_leave(&scope);
}

static ferry_error *event_create(fy_context *context, ferry_stream *stream, bool sleeps,
                                 fy_native_event **out_event) {
  fy_gpu_scope scope = fy_gpu_enter(context, stream ? FY_GPU_RELAXED : FY_GPU_BLOCKING);
  if (stream != NULL) {
    scope.gpu->vendor->switch_to_stream(&scope, stream);
  }
  fy_native_event *event = NULL;
  if (FY_GPU_CALL(&scope, event_create, &event, scope.gpu->vendor->event_flags[sleeps])) {
    *out_event = event;
  }
  return fy_gpu_leave(&scope);
}

static void event_destroy(fy_context *context, fy_native_event *event) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_RELEASING);
  FY_GPU_CALL(&scope, event_destroy, event);
  fy_gpu_leave_teardown(&scope);
}

static ferry_error *event_record(fy_context *context, fy_native_event *event,
                                 ferry_stream *stream) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_CURRENT);
  FY_GPU_CALL(&scope, event_record, event, stream);
  return fy_gpu_leave(&scope);
}

static ferry_error *event_synchronize(fy_context *context, fy_native_event *event) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_BLOCKING);
  FY_GPU_CALL(&scope, event_synchronize, event);
  return fy_gpu_leave(&scope);
}

static ferry_error *event_query(fy_context *context, fy_native_event *event,
                                bool *out_is_complete) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_BLOCKING);
  *out_is_complete = false;
  if (fy_gpu_may_call(&scope)) {
    fy_gpu_status status = scope.gpu->api.cuEventQuery.call(event);
    *out_is_complete = status != FY_GPU_NOT_READY &&
                       fy_gpu_check(&scope, scope.gpu->api.cuEventQuery.name, status);
  }
  return fy_gpu_leave(&scope);
}

const fy_driver fy_gpu_primitives = {
    .copy = copy,
    .fill = fill,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_synchronize = stream_synchronize,
    .stream_wait = stream_wait,
    .stream_check = stream_check,
    .stream_ordinal = stream_ordinal,
    .hold = hold,
    .let_go = fy_gpu_let_go,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_synchronize = event_synchronize,
    .event_query = event_query,
};
