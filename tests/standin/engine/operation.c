// The memory side of an operation: watching its host ranges while it waits, and moving its bytes.
#include <stdlib.h>
#include <string.h>

#include "standin/engine/state.h"

operation *operation_new(operation_kind kind, size_t transfer_count) {
  operation *work = allocate_zeroed(sizeof *work + transfer_count * sizeof(transfer));
  work->kind = kind;
  work->by_xla = self.is_xla;
  work->transfer_count = transfer_count;
  return work;
}

void operation_free(operation *work) {
  mark_release(work->point);
  mark_release(work->past);
  task_release(work->task);
  parcel_release(work->parcel);
  free(work);
}

static bool is_in_use(const operand *range) {
  return range->bytes > 0 && !range->staged;
}

// Earlier work may yet need or change the range, and then it is left alone.
static void watch(operand *range, bool writes) {
  range->watched = range->on_host && is_in_use(range) && order_is_quiet(range, writes);
  if (range->watched) {
    if (writes) {
      sample_poison(range->data, range->bytes);
    }
    range->checksum = sample_checksum(range->data, range->bytes);
  }
}

void operation_watch(operation *work) {
  for (size_t i = 0; !work->by_xla && i < work->transfer_count; i++) {
    watch(&work->transfers[i].from, false);
    watch(&work->transfers[i].to, true);
  }
}

static void claim(stream *target, const operand *range, bool writes) {
  if (is_in_use(range)) {
    order_note_queued(target, range, writes);
    if (range->home != NULL) {
      range->home->pending_uses++;
    }
  }
}

void operation_claim_memory(stream *target, operation *work) {
  if (work->kind == TASK || work->transfer_count > 0) {
    work->past = order_past(target);
  }
  for (size_t i = 0; i < work->transfer_count; i++) {
    claim(target, &work->transfers[i].from, false);
    claim(target, &work->transfers[i].to, true);
    if (work->kind == COPY) {
      engine.copies_pending++;
      report_log(STANDIN_COPY_QUEUED, target, &work->transfers[i]);
      hardware_add_backlog(target, &work->transfers[i]);
    }
  }
}

static void release(const operand *range) {
  if (range->staged) {
    free(range->data);
  } else if (range->home != NULL) {
    range->home->pending_uses--;
  }
}

void operation_release_memory(const stream *target, operation *work) {
  for (size_t i = 0; i < work->transfer_count; i++) {
    release(&work->transfers[i].from);
    release(&work->transfers[i].to);
  }
  for (size_t i = work->transfers_done; work->kind == COPY && i < work->transfer_count; i++) {
    engine.copies_pending--;
    hardware_remove_backlog(target, &work->transfers[i]);
  }
  work->transfer_count = work->transfers_done = 0;
}

static void check_unchanged(const stream *target, const operand *range, standin_misuse kind) {
  if (range->watched && sample_checksum(range->data, range->bytes) != range->checksum) {
    misuse(OK, kind, "the host wrote to %p, the %s of a pending copy of %zu bytes on stream %p",
           (void *)range->address, kind == STANDIN_SOURCE_CHANGED ? "source" : "destination",
           range->bytes, stream_handle(target));
  }
}

// A piece is about half of what is left, so that even a huge copy takes few steps.
static size_t piece_bytes(const operation *work, size_t bytes) {
  size_t left = bytes - work->bytes_done;
  return left <= bytes / 4 ? left : left / 4 + 1 + random_below(left / 2 + 1) / 2;
}

static void move_bytes(const stream *target, operation *work, bool piecemeal) {
  const transfer *copy = &work->transfers[work->transfers_done];
  size_t total = copy->to.bytes;
  if (work->bytes_done == 0) {
    check_unchanged(target, &copy->to, STANDIN_DESTINATION_CHANGED);
    work->backwards = random_below(2);
  }
  size_t bytes = piecemeal ? piece_bytes(work, total) : total - work->bytes_done;
  size_t offset = work->backwards ? total - work->bytes_done - bytes : work->bytes_done;
  memmove(copy->to.data + offset, copy->from.data + offset, bytes);
  work->bytes_done += bytes;
  if (work->bytes_done == total) {
    check_unchanged(target, &copy->from, STANDIN_SOURCE_CHANGED);
    work->bytes_done = 0;
    work->transfers_done++;
    engine.copies_pending--;
    hardware_remove_backlog(target, copy);
    report_log(STANDIN_COPY_RAN, target, copy);
  }
}

static void note_run(stream *target, const operation *work, const operand *range, bool writes) {
  if (work->past != NULL && is_in_use(range) && !range->on_host) {
    order_note_run(target, work, range->address, range->bytes, writes);
  }
}

static void run_kernel(const operation *work) {
  const transfer *only = work->transfers;
  size_t bytes = only->from.bytes < only->to.bytes ? only->from.bytes : only->to.bytes;
  if (work->kernel != NULL) {
    work->kernel(work->argument, only->from.data, only->to.data);
  } else if (bytes > 0) {
    memmove(only->to.data, only->from.data, bytes);
  }
}

bool operation_perform(stream *target, operation *work, bool piecemeal) {
  const transfer *only = work->transfers;
  bool is_starting = work->transfers_done == 0 && work->bytes_done == 0;
  for (size_t i = 0; is_starting && i < work->transfer_count; i++) {
    note_run(target, work, &work->transfers[i].from, false);
    note_run(target, work, &work->transfers[i].to, true);
  }
  switch (work->kind) {
  case COPY:
    do {
      move_bytes(target, work, piecemeal);
    } while (!piecemeal && work->transfers_done < work->transfer_count);
    return work->transfers_done == work->transfer_count;
  case FILL:
    memset(only->to.data, work->fill, only->to.bytes);
    return true;
  case KERNEL:
    run_kernel(work);
    return true;
  case RECORD:
    work->point->ran_ns = now_ns();
    return true;
  case TASK:
    work->failed = !task_perform(target, work);
    return true;
  default:
    return true;
  }
}
