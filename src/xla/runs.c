#include "xla/runs.h"

#include <stdlib.h>

#include "base/mutex.h"
#include "ferry/xla.h"

enum {
  REMEMBERED_FAILURES = 64,
  FILTER_BUCKETS = 4096,
};

typedef struct failure {
  int64_t run_id; // 0 in an unused record.
  uint64_t serial;
  ferry_error *cause; // Null for an interrupt.
  int32_t *stopped;   // XLA's ordinals for the devices that it has stopped.
  size_t stopped_count;
} failure;

_Static_assert(ATOMIC_INT_LOCK_FREE == 2 && ATOMIC_BOOL_LOCK_FREE == 2,
               "signal handlers may touch only lock-free atomics");
static atomic_uint interrupt_count;
static atomic_bool is_shut_down;

static fy_mutex mutex;
static failure failures[REMEMBERED_FAILURES];
static _Atomic uint64_t failure_count;
static atomic_uchar filter[FILTER_BUCKETS]; // How many remembered run IDs fall in each bucket.

void ferry_xla_interrupt(void) {
  atomic_fetch_add(&interrupt_count, 1);
}

void ferry_xla_shutdown(void) {
  atomic_store(&is_shut_down, true);
}

static atomic_uchar *bucket(int64_t run_id) {
  return &filter[(uint64_t)run_id % FILTER_BUCKETS];
}

static failure *find(int64_t run_id) {
  for (size_t i = 0; run_id != 0 && i < REMEMBERED_FAILURES; i++) {
    if (failures[i].run_id == run_id) {
      return &failures[i];
    }
  }
  return NULL;
}

static void clear(failure *record) {
  if (record != NULL && record->run_id != 0) {
    atomic_fetch_sub(bucket(record->run_id), 1);
    ferry_error_destroy(record->cause);
    free(record->stopped);
    *record = (failure){0};
  }
}

static bool has_stopped(const failure *record, int32_t xla_ordinal) {
  for (size_t i = 0; i < record->stopped_count; i++) {
    if (record->stopped[i] == xla_ordinal) {
      return true;
    }
  }
  return false;
}

// Without memory the device is left off, and can at worst be stopped a second time.
static void note_stopped(failure *record, int32_t xla_ordinal) {
  int32_t *grown = realloc(record->stopped, (record->stopped_count + 1) * sizeof *grown);
  if (grown != NULL) {
    grown[record->stopped_count++] = xla_ordinal;
    record->stopped = grown;
  }
}

static bool concerns(const failure *record, const fy_run *run) {
  bool came_during_call = record != NULL && record->serial > run->failures;
  return came_during_call || (record != NULL && !has_stopped(record, run->xla_ordinal));
}

static ferry_error *interrupted(void) {
  return ferry_error_create(FERRY_CANCELLED, "the program was interrupted");
}

fy_run fy_run_enter(int64_t id, int32_t xla_ordinal) {
  return (fy_run){id, xla_ordinal, atomic_load(&interrupt_count), atomic_load(&failure_count)};
}

ferry_error *fy_run_check(const fy_run *run) {
  if (atomic_load(&is_shut_down)) {
    return ferry_error_create(FERRY_CANCELLED, "the process is shutting down");
  }
  if (atomic_load(&interrupt_count) != run->interrupts) {
    return interrupted();
  }
  if (atomic_load(bucket(run->id)) == 0) {
    return NULL;
  }
  ferry_error *error = NULL;
  fy_lock(&mutex);
  const failure *record = find(run->id);
  if (concerns(record, run)) {
    error = record->cause ? fy_error(FERRY_ABORTED, "another call of the same run failed: %s",
                                     ferry_error_message(record->cause))
                          : interrupted();
  }
  fy_unlock(&mutex);
  return error;
}

// The record of the run's first failure. Null `error` means an interrupt.
static failure *record_failure(const fy_run *run, const ferry_error *error) {
  failure *record = find(run->id);
  if (concerns(record, run)) {
    return record;
  }
  clear(record);
  uint64_t serial = atomic_fetch_add(&failure_count, 1) + 1;
  record = &failures[serial % REMEMBERED_FAILURES];
  clear(record);
  record->run_id = run->id;
  record->serial = serial;
  record->cause =
      error ? ferry_error_create(ferry_error_code(error), ferry_error_message(error)) : NULL;
  atomic_fetch_add(bucket(run->id), 1);
  return record;
}

void fy_run_leave(const fy_run *run, const ferry_error *error) {
  if (run->id == 0 || (error == NULL && atomic_load(&interrupt_count) == run->interrupts)) {
    return;
  }
  fy_lock(&mutex);
  failure *record = record_failure(run, error);
  if (error != NULL && !has_stopped(record, run->xla_ordinal)) {
    note_stopped(record, run->xla_ordinal);
  }
  fy_unlock(&mutex);
}

ferry_error *fy_run_forget(int64_t id) {
  ferry_error *cause = NULL;
  fy_lock(&mutex);
  failure *record = find(id);
  if (record != NULL) {
    cause = record->cause;
    record->cause = NULL;
    clear(record);
  }
  fy_unlock(&mutex);
  return cause;
}
