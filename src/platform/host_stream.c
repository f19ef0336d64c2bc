// The host's streams and events. A stream counts the operations that it has queued and finished,
// and an event is a point on that count, so recording one neither allocates nor wakes a thread.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/worker.h"
#include "layout/batch.h"
#include "platform/borrowed.h"
#include "platform/host.h"

// Waking the stream's thread costs more than copying this much.
#define IN_PLACE_BYTES (32 * FY_KIB)

struct ferry_stream {
  int32_t ordinal;
  atomic_uint references; // The owner's, and one for each point on the stream.
  fy_worker *worker;
  fy_mutex mutex; // Keeps `queued` in step with the worker's list.
  atomic_uint_fast64_t queued;
  atomic_uint_fast64_t finished;
  fy_signal progressed;
};

// A point is reached once its stream has finished `operations`, or at once if the stream is null.
typedef struct point {
  ferry_stream *stream;
  uint64_t operations;
} point;

struct fy_native_event {
  point recorded;
};

// A function to run on a stream's thread, and its arguments.
typedef struct operation {
  fy_task task;
  ferry_stream *stream;
  void (*perform)(struct operation *self);
  union {
    struct {
      void (*kernel)(void *);
      void *argument;
    };
    point awaited;
    struct {
      size_t count;
      uint8_t fill_value;
    };
  };
  fy_copy copies[]; // One with no source writes `fill_value`.
} operation;

static _Thread_local const ferry_stream *running_stream;

static void retain(ferry_stream *stream) {
  atomic_fetch_add_explicit(&stream->references, 1, memory_order_relaxed);
}

static void release(ferry_stream *stream) {
  if (stream != NULL && atomic_fetch_sub(&stream->references, 1) == 1) {
    free(stream);
  }
}

static point end_of(ferry_stream *stream) {
  return (point){stream, atomic_load(&stream->queued)};
}

static bool is_reached(void *context) {
  const point *goal = context;
  return goal->stream == NULL || atomic_load(&goal->stream->finished) >= goal->operations;
}

static ferry_error *block_until(point goal) {
  if (is_reached(&goal)) {
    return NULL;
  }
  if (goal.stream == running_stream) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "a kernel cannot wait for the stream that it is running on");
  }
  fy_signal_await(&goal.stream->progressed, is_reached, &goal);
  return NULL;
}

static void run_operation(fy_task *task) {
  operation *self = FY_CONTAINER_OF(task, operation, task);
  ferry_stream *stream = self->stream;
  running_stream = stream;
  self->perform(self);
  free(self);
  atomic_fetch_add(&stream->finished, 1);
  fy_signal_notify(&stream->progressed);
}

static void enqueue(ferry_stream *stream, operation *next, void (*perform)(operation *self)) {
  next->task.run = run_operation;
  next->stream = stream;
  next->perform = perform;
  fy_lock(&stream->mutex);
  atomic_fetch_add(&stream->queued, 1);
  fy_worker_post(stream->worker, &next->task);
  fy_unlock(&stream->mutex);
}

static void copy_all(const fy_copy *copies, size_t count, uint8_t fill_value, size_t most_bytes) {
  fy_batch batch;
  fy_batch_begin(&batch, most_bytes);
  for (const fy_copy *copy = copies; copy < copies + count; copy++) {
    if (copy->source != NULL) {
      fy_batch_copy(&batch, copy->destination, copy->source, copy->bytes);
    } else {
      memset(copy->destination, fill_value, copy->bytes);
    }
  }
  fy_batch_finish(&batch);
}

// An idle stream may start its work at once, so the caller makes small copies itself.
static bool copy_in_place(ferry_stream *stream, const fy_copy *copies, size_t count,
                          uint8_t fill_value) {
  size_t bytes = 0;
  for (size_t i = 0; i < count; i++) {
    bytes = fy_saturating_add(bytes, copies[i].bytes);
  }
  if (bytes > IN_PLACE_BYTES) {
    return false;
  }
  fy_lock(&stream->mutex);
  bool is_idle = atomic_load(&stream->finished) == atomic_load(&stream->queued);
  if (is_idle) {
    copy_all(copies, count, fill_value, bytes);
  }
  fy_unlock(&stream->mutex);
  return is_idle;
}

static void perform_copies(operation *self) {
  copy_all(self->copies, self->count, self->fill_value, SIZE_MAX);
}

static ferry_error *submit_copies(ferry_stream *stream, const fy_copy *copies, size_t count,
                                  uint8_t fill_value) {
  if (count == 0 || copy_in_place(stream, copies, count, fill_value)) {
    return NULL;
  }
  operation *next = malloc(sizeof *next + count * sizeof *copies);
  if (next == NULL) {
    return fy_out_of_memory();
  }
  next->count = count;
  next->fill_value = fill_value;
  memcpy(next->copies, copies, count * sizeof *copies);
  enqueue(stream, next, perform_copies);
  return NULL;
}

ferry_error *fy_host_copy(fy_context *context, ferry_stream *stream, fy_direction direction,
                          const fy_copy *copies, size_t count) {
  (void)context;
  (void)direction;
  return submit_copies(stream, copies, count, 0);
}

ferry_error *fy_host_fill(fy_context *context, ferry_stream *stream, void *data, uint8_t value,
                          size_t bytes) {
  (void)context;
  return submit_copies(stream, &(fy_copy){.destination = data, .bytes = bytes}, bytes > 0, value);
}

static void perform_kernel(operation *self) {
  self->kernel(self->argument);
}

ferry_error *fy_host_launch(fy_context *context, ferry_stream *stream, void (*kernel)(void *),
                            void *argument) {
  (void)context;
  operation *next = malloc(sizeof *next);
  if (next == NULL) {
    return fy_out_of_memory();
  }
  next->kernel = kernel;
  next->argument = argument;
  enqueue(stream, next, perform_kernel);
  return NULL;
}

static void perform_wait(operation *self) {
  fy_signal_await(&self->awaited.stream->progressed, is_reached, &self->awaited);
  release(self->awaited.stream);
}

ferry_error *fy_host_stream_wait(fy_context *context, ferry_stream *stream,
                                 fy_native_event *event) {
  (void)context;
  if (event->recorded.stream == stream || is_reached(&event->recorded)) {
    return NULL;
  }
  operation *next = malloc(sizeof *next);
  if (next == NULL) {
    return fy_out_of_memory();
  }
  next->awaited = event->recorded;
  retain(next->awaited.stream);
  enqueue(stream, next, perform_wait);
  return NULL;
}

ferry_error *fy_host_stream_create(fy_context *context, bool for_copies,
                                   ferry_stream **out_stream) {
  (void)for_copies;
  ferry_stream *stream = malloc(sizeof *stream);
  if (stream == NULL) {
    return fy_out_of_memory();
  }
  *stream = (ferry_stream){.ordinal = context->ordinal, .references = 1};
  ferry_error *error = fy_worker_create("ferry-stream", &stream->worker);
  if (error != NULL) {
    free(stream);
    return error;
  }
  *out_stream = stream;
  return NULL;
}

void fy_host_stream_destroy(fy_context *context, ferry_stream *stream) {
  (void)context;
  fy_worker_destroy(stream->worker);
  release(stream);
}

ferry_error *fy_host_stream_synchronize(fy_context *context, ferry_stream *stream) {
  (void)context;
  return block_until(end_of(stream));
}

ferry_error *fy_host_stream_check(fy_context *context, ferry_stream *stream,
                                  fy_stream_facts *out_facts) {
  *out_facts = (fy_stream_facts){.id = (uintptr_t)stream};
  FY_TRY(fy_refuse_default_stream(stream));
  return fy_refuse_other_device(context, stream->ordinal);
}

ferry_error *fy_host_stream_ordinal(const fy_driver *driver, ferry_stream *stream,
                                    int32_t *out_ordinal) {
  (void)driver;
  FY_TRY(fy_refuse_default_stream(stream));
  *out_ordinal = stream->ordinal;
  return NULL;
}

ferry_error *fy_host_event_create(fy_context *context, ferry_stream *stream, bool sleeps,
                                  fy_native_event **out_event) {
  (void)context;
  (void)stream;
  (void)sleeps;
  fy_native_event *event = calloc(1, sizeof *event);
  if (event == NULL) {
    return fy_out_of_memory();
  }
  *out_event = event;
  return NULL;
}

void fy_host_event_destroy(fy_context *context, fy_native_event *event) {
  (void)context;
  release(event->recorded.stream);
  free(event);
}

ferry_error *fy_host_event_record(fy_context *context, fy_native_event *event,
                                  ferry_stream *stream) {
  (void)context;
  if (event->recorded.stream != stream) {
    retain(stream);
    release(event->recorded.stream);
  }
  event->recorded = end_of(stream);
  return NULL;
}

ferry_error *fy_host_event_synchronize(fy_context *context, fy_native_event *event) {
  (void)context;
  return block_until(event->recorded);
}
