// Checks copies, fills and kernels, and turns them into operations.
#include <stdlib.h>
#include <string.h>

#include "standin/engine/state.h"

// The largest pageable upload that HIP, from 6.3, may copy aside and return from early.
#define HIP_STAGED_BYTES ((size_t)16 << 10)

typedef struct extent {
  uintptr_t begin;
  uintptr_t end;
  bool writes;
} extent;

static int compare_extents(const void *left, const void *right) {
  const extent *a = left;
  const extent *b = right;
  return (a->begin > b->begin) - (a->begin < b->begin);
}

// XLA makes one of `m.at[i].set(m[i])`, and it can do no harm.
static bool is_xlas_copy_onto_itself(const operation *work) {
  return self.is_xla && work->transfer_count == 1 &&
         work->transfers[0].from.address == work->transfers[0].to.address;
}

static int check_independent(const operation *work) {
  if (is_xlas_copy_onto_itself(work)) {
    return OK;
  }
  size_t count = 2 * work->transfer_count;
  extent *extents = allocate_zeroed(count * sizeof *extents);
  for (size_t i = 0; i < count; i++) {
    const operand *range = i % 2 ? &work->transfers[i / 2].to : &work->transfers[i / 2].from;
    extents[i] = (extent){range->address, range->address + range->bytes, i % 2};
  }
  qsort(extents, count, sizeof *extents, compare_extents);
  int status = OK;
  uintptr_t read_end = 0;
  uintptr_t write_end = 0;
  for (const extent *next = extents; status == OK && next < extents + count; next++) {
    if (next->begin < write_end || (next->writes && next->begin < read_end)) {
      status = misuse(INVALID_VALUE, STANDIN_DEPENDENT_COPIES,
                      "%p is both written and otherwise used by one call", (void *)next->begin);
    }
    uintptr_t *end = next->writes ? &write_end : &read_end;
    *end = next->end > *end ? next->end : *end;
  }
  free(extents);
  return status;
}

static bool is_on(const operand *range, const stream *target) {
  return range->home != NULL && range->home->range.device == context_device(target->context);
}

static bool is_pageable(const operand *range, const stream *target) {
  return range->on_host &&
         (range->home == NULL || !(range->home->range.portable || is_on(range, target)));
}

static void check_device(const transfer *copy, const stream *target) {
  bool reads_here = !copy->from.on_host && is_on(&copy->from, target);
  bool writes_here = !copy->to.on_host && is_on(&copy->to, target);
  if (!reads_here && !writes_here && copy->direction != STANDIN_HOST_TO_HOST) {
    misuse(OK, STANDIN_WRONG_CONTEXT, "the memory is not on the device of stream %p",
           stream_handle(target));
  }
}

static int resolve(transfer *out, const copy_request *request, standin_direction stated) {
  static const standin_direction directions[2][2] = {
      {STANDIN_DEVICE_TO_DEVICE, STANDIN_DEVICE_TO_HOST},
      {STANDIN_HOST_TO_DEVICE, STANDIN_HOST_TO_HOST},
  };
  int status = memory_resolve(&out->to, request->to, request->bytes);
  status = status != OK ? status : memory_resolve(&out->from, request->from, request->bytes);
  out->direction = directions[out->from.on_host][out->to.on_host];
  if (status == OK && stated != ANY_DIRECTION && stated != out->direction) {
    return misuse(INVALID_VALUE, STANDIN_WRONG_DIRECTION, "copies from %s memory to %s memory",
                  out->from.on_host ? "host" : "device", out->to.on_host ? "host" : "device");
  }
  out->from.staged =
      request->order == READ_DURING_CALL || (request->order == READ_AT_ANY_TIME && random_below(2));
  return status;
}

static int resolve_all(operation *work, standin_direction stated, const copy_request *requests) {
  size_t count = work->transfer_count;
  int status = OK;
  work->transfer_count = 0;
  for (size_t i = 0; status == OK && i < count; i++) {
    if (requests[i].bytes > 0) {
      status = resolve(&work->transfers[work->transfer_count++], &requests[i], stated);
    }
  }
  return status != OK || work->transfer_count == 0 ? status : check_independent(work);
}

static bool chooses_to_wait(void) {
  standin_pageable choice = engine.settings.pageable;
  return choice == STANDIN_SOMETIMES_WAITS ? random_below(2) : choice == STANDIN_ALWAYS_WAITS;
}

// CUDA promises nothing about a pageable copy, so one that does not wait is as late as any other.
// HIP promises to be done with the host's memory on return, and XLA counts on that from CUDA too.
static bool plan_pageable(transfer *copy) {
  if (self.is_xla) {
    copy->from.staged = copy->direction == STANDIN_HOST_TO_DEVICE;
    return !copy->from.staged;
  }
  if (engine.settings.forbid_pageable) {
    misuse(OK, STANDIN_PAGEABLE_COPY, "copies %zu bytes from %p to %p with pageable memory",
           copy->to.bytes, (void *)copy->from.address, (void *)copy->to.address);
  }
  COUNT(pageable_copies, 1);
  if (!is_hip()) {
    return chooses_to_wait();
  }
  copy->from.staged = is_hip_from(6) && copy->direction == STANDIN_HOST_TO_DEVICE &&
                      copy->from.bytes <= HIP_STAGED_BYTES && !chooses_to_wait();
  return !copy->from.staged;
}

static void count_copy(standin_counters *counters, const transfer *copy) {
  counters->copies++;
  counters->bytes[copy->direction] += copy->to.bytes;
  if (copy->to.bytes > counters->largest_copy_bytes) {
    counters->largest_copy_bytes = copy->to.bytes;
  }
}

// Tells whether the call has to wait for this copy.
static bool prepare(transfer *copy, const stream *target) {
  check_device(copy, target);
  if (!self.is_xla) {
    count_copy(&engine.counters, copy);
    count_copy(thread_counters(), copy);
    count_copy(call_counters(), copy);
  }
  bool pageable = is_pageable(&copy->from, target) || is_pageable(&copy->to, target);
  bool waits = pageable && plan_pageable(copy);
  if (copy->from.staged) {
    copy->from.data = memcpy(allocate_zeroed(copy->from.bytes), copy->from.data, copy->from.bytes);
  }
  return waits || copy->direction == STANDIN_HOST_TO_HOST;
}

static void shuffle(operation *work) {
  for (size_t count = work->transfer_count; count > 1; count--) {
    transfer *chosen = &work->transfers[random_below(count)];
    transfer last = work->transfers[count - 1];
    work->transfers[count - 1] = *chosen;
    *chosen = last;
  }
}

static int submit(stream *target, operation *work) {
  bool waits = false;
  for (size_t i = 0; i < work->transfer_count; i++) {
    waits |= prepare(&work->transfers[i], target);
  }
  COUNT(copy_submissions, 1);
  bool promised = is_hip() || self.is_xla || work->transfers[0].direction == STANDIN_HOST_TO_HOST;
  shuffle(work);
  operation_watch(work);
  uint64_t sequence = target->queued + 1;
  int status = schedule_submit(target, work);
  if (status != OK || !waits) {
    return status;
  }
  return promised ? wait_for_stream(target) : wait_until_done(target, sequence);
}

static int queue_copies(void *handle, standin_direction stated, const copy_request *requests,
                        size_t count) {
  stream *target;
  int status = stream_find_for_work(&target, handle);
  if (target == NULL) {
    return status;
  }
  operation *work = operation_new(COPY, count);
  status = resolve_all(work, stated, requests);
  if (status != OK || work->transfer_count == 0) {
    operation_free(work);
    return status;
  }
  return submit(target, work);
}

int copy_one(void *handle, standin_direction direction, uintptr_t to, uintptr_t from,
             size_t bytes) {
  if (graph_being_captured(handle) != NULL) {
    return task_submit(handle, task_copy(to, from, bytes));
  }
  return queue_copies(handle, direction, &(copy_request){.to = to, .from = from, .bytes = bytes},
                      1);
}

int copy_now(uintptr_t to, uintptr_t from, size_t bytes) {
  transfer copy;
  int status =
      resolve(&copy, &(copy_request){.to = to, .from = from, .bytes = bytes}, ANY_DIRECTION);
  if (status == OK && bytes > 0) {
    memmove(copy.to.data, copy.from.data, bytes);
  }
  return status;
}

int copy_batch(void *handle, const copy_request *requests, size_t count) {
  COUNT(batch_calls, 1);
  COUNT(batch_members, count);
  if (count > STANDIN_LARGEST_BATCH && !self.is_xla) {
    misuse(OK, STANDIN_BATCH_TOO_LARGE, "a batch of %zu copies may crash the driver", count);
  }
  return queue_copies(handle, ANY_DIRECTION, requests, count);
}

static bool is_good_pitch(size_t pitch, size_t offset, size_t width) {
  return pitch <= MAX_PITCH && offset <= pitch && width <= pitch - offset;
}

int copy_2d(void *handle, standin_direction direction, copy_request first, copy_rows rows) {
  if (!is_good_pitch(rows.to_pitch, rows.to_offset, first.bytes) ||
      !is_good_pitch(rows.from_pitch, rows.from_offset, first.bytes)) {
    return misuse(INVALID_VALUE, STANDIN_BAD_PITCH, "pitches %zu and %zu do not suit rows of %zu",
                  rows.to_pitch, rows.from_pitch, first.bytes);
  }
  copy_request *requests = allocate_zeroed((rows.count + 1) * sizeof *requests);
  for (size_t i = 0; i < rows.count; i++) {
    requests[i] = first;
    requests[i].to += rows.to_offset + i * rows.to_pitch;
    requests[i].from += rows.from_offset + i * rows.from_pitch;
  }
  int status = queue_copies(handle, direction, requests, rows.count);
  free(requests);
  return status;
}

// Takes the operation, which has one transfer.
static int submit_on_device(stream *target, operation *work, const standin_kernel *ranges) {
  transfer *only = work->transfers;
  int status = memory_resolve_device(&only->to, (uintptr_t)ranges->output, ranges->output_bytes);
  if (status == OK) {
    status = memory_resolve_device(&only->from, (uintptr_t)ranges->input, ranges->input_bytes);
  }
  if (status != OK) {
    operation_free(work);
    return status;
  }
  if (ranges->input_bytes + ranges->output_bytes > 0) {
    check_device(only, target);
  }
  return schedule_submit(target, work);
}

int copy_fill(void *handle, uintptr_t to, unsigned char value, size_t bytes) {
  if (graph_being_captured(handle) != NULL) {
    return task_submit(handle, task_fill(to, value, 1, bytes));
  }
  stream *target;
  int status = stream_find_for_work(&target, handle);
  if (target == NULL || bytes == 0) {
    return status;
  }
  COUNT(fills, 1);
  operation *work = operation_new(FILL, 1);
  work->fill = value;
  return submit_on_device(target, work,
                          &(standin_kernel){.output = (void *)to, .output_bytes = bytes});
}

int copy_launch_kernel(stream *target, const standin_kernel *kernel) {
  operation *work = operation_new(KERNEL, 1);
  work->kernel = kernel->run;
  work->argument = kernel->context;
  return submit_on_device(target, work, kernel);
}
