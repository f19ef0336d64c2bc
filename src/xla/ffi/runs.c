#include "xla/ffi/runs.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/mutex.h"
#include "ferry/xla.h"
#include "ferry/xla_runs.h"
#include "xla/ffi/wait_hooks.h"

enum {
  REMEMBERED_FAILURES = 64,
  GRACE_NS = FY_SECOND_NS, // How long a run may go on looping after a request to stop.
};

// The latest failures are remembered, so that they can stop the rest of their runs.
typedef struct run_failure {
  int64_t run_id; // It is 0 in an unused record.
  uint64_t serial;
  ferry_error *cause; // It is null for an interrupt.
  int32_t *stopped;   // The failure has stopped the devices with these XLA ordinals.
  size_t stopped_count;
} run_failure;

_Static_assert(ATOMIC_INT_LOCK_FREE == 2 && ATOMIC_BOOL_LOCK_FREE == 2 &&
                   ATOMIC_LONG_LOCK_FREE == 2 && ATOMIC_POINTER_LOCK_FREE == 2,
               "signal handlers may touch only lock-free atomics");
fy_run_alarms fy_alarms;

static fy_mutex mutex; // It guards `failures`.
static run_failure failures[REMEMBERED_FAILURES];
static _Atomic(ferry_cancel *) plain_cancel;
static _Atomic(ferry_cancel *) hooked_cancel; // For threads that have a wait hook.
static _Atomic(ferry_cancel *) timed_cancel;  // For other threads' calls that have a watch.
static _Thread_local const fy_run *current;

const fy_run **fy_run_current(void) {
  return &current;
}

static ferry_error *check_current(void *context) {
  (void)context;
  FY_TRY(current ? fy_run_check_wait(current) : NULL);
  if (current != NULL && current->watch != NULL) {
    current->watch->look(current->watch);
  }
  return NULL;
}

static ferry_error *check_current_and_run_hook(void *context) {
  FY_TRY(check_current(context));
  return fy_wait_hook_run();
}

static ferry_error *get_cancel(_Atomic(ferry_cancel *) *cancel, ferry_cancel_check_fn *check,
                               int64_t interval_ns, ferry_cancel **out_cancel) {
  if (atomic_load(cancel) == NULL) {
    ferry_cancel *none = NULL;
    ferry_cancel *created;
    FY_TRY(ferry_cancel_create_with_check(check, NULL, interval_ns, &created));
    if (!atomic_compare_exchange_strong(cancel, &none, created)) {
      ferry_cancel_destroy(created);
    }
  }
  *out_cancel = atomic_load(cancel);
  return NULL;
}

ferry_error *fy_run_cancel_for_any_thread(ferry_cancel **out_cancel) {
  return get_cancel(&plain_cancel, check_current, FERRY_FOREVER, out_cancel);
}

ferry_error *fy_run_cancel(ferry_cancel **out_cancel) {
  return fy_wait_hook_is_set() ? get_cancel(&hooked_cancel, check_current_and_run_hook,
                                            FERRY_XLA_WAIT_HOOK_INTERVAL_NS, out_cancel)
                               : fy_run_cancel_for_any_thread(out_cancel);
}

ferry_error *fy_run_cancel_for_watch(ferry_cancel **out_cancel) {
  return fy_wait_hook_is_set() ? fy_run_cancel(out_cancel)
                               : get_cancel(&timed_cancel, check_current, FY_SECOND_NS, out_cancel);
}

// While a cancel is null nothing waits on it, and a later wait checks its run before it sleeps.
static void wake_waiters(void) {
  ferry_cancel_recheck(atomic_load(&plain_cancel));
  ferry_cancel_recheck(atomic_load(&hooked_cancel));
  ferry_cancel_recheck(atomic_load(&timed_cancel));
}

void ferry_xla_interrupt(void) {
  atomic_fetch_add(&fy_alarms.interrupts, 1);
  wake_waiters();
}

void ferry_xla_stop_runs(void) {
  atomic_store(&fy_alarms.stop_ns, fy_now_ns());
  atomic_fetch_add(&fy_alarms.stops, 1);
  wake_waiters();
}

void ferry_xla_shutdown(void) {
  atomic_store(&fy_alarms.is_shut_down, true);
  wake_waiters();
}

static run_failure *find(int64_t run_id) {
  for (size_t i = 0; run_id != 0 && i < REMEMBERED_FAILURES; i++) {
    if (failures[i].run_id == run_id) {
      return &failures[i];
    }
  }
  return NULL;
}

static void clear(run_failure *record) {
  if (record != NULL && record->run_id != 0) {
    atomic_fetch_sub(fy_run_bucket(record->run_id), 1);
    ferry_error_destroy(record->cause);
    free(record->stopped);
    *record = (run_failure){0};
  }
}

static bool has_stopped(const run_failure *record, int32_t xla_ordinal) {
  for (size_t i = 0; i < record->stopped_count; i++) {
    if (record->stopped[i] == xla_ordinal) {
      return true;
    }
  }
  return false;
}

// Notes that the failure has stopped a device. If memory runs out the device is left off the list,
// and at worst is stopped a second time.
static void note_stopped(run_failure *record, int32_t xla_ordinal) {
  int32_t *grown = realloc(record->stopped, (record->stopped_count + 1) * sizeof *grown);
  if (grown != NULL) {
    grown[record->stopped_count++] = xla_ordinal;
    record->stopped = grown;
  }
}

// Returns whether the failure belongs to this call's run, and not to an earlier one with its ID.
static bool concerns(const run_failure *record, const fy_run *run) {
  bool came_during_call = record != NULL && record->serial > run->failures;
  return came_during_call || (record != NULL && !has_stopped(record, run->xla_ordinal));
}

static ferry_error *interrupted(void) {
  return ferry_error_create(FERRY_CANCELLED, "the program was interrupted");
}

static bool has_looped_too_long(const fy_run *run) {
  unsigned requests = atomic_load(&fy_alarms.stops) - run->stops;
  if (requests == 0 || !run->is_repeat) {
    return false;
  }
  int64_t now_ns = fy_now_ns();
  return requests > 1 || (now_ns - atomic_load(&fy_alarms.stop_ns) >= GRACE_NS &&
                          now_ns - run->started_ns >= GRACE_NS);
}

ferry_error *fy_run_check_wait(const fy_run *run) {
  FY_TRY(fy_run_check(run));
  return fy_run_was_asked_to_stop(run) ? interrupted() : NULL;
}

ferry_error *fy_run_investigate(const fy_run *run) {
  if (atomic_load(&fy_alarms.is_shut_down)) {
    return ferry_error_create(FERRY_CANCELLED, "the process is shutting down");
  }
  if (fy_run_was_interrupted(run) || has_looped_too_long(run)) {
    return interrupted();
  }
  ferry_error *error = NULL;
  fy_lock(&mutex);
  const run_failure *record = find(run->id);
  if (concerns(record, run)) {
    error = record->cause ? fy_error(FERRY_ABORTED, "another call of the same run failed: %s",
                                     ferry_error_message(record->cause))
                          : interrupted();
  }
  fy_unlock(&mutex);
  return error;
}

// Returns the record of the run's first failure, which it makes if this is the first. A null
// `error` means an interrupt. The caller holds the mutex.
static run_failure *record_failure(const fy_run *run, const ferry_error *error) {
  run_failure *record = find(run->id);
  if (concerns(record, run)) {
    return record;
  }
  clear(record);
  uint64_t serial = atomic_fetch_add(&fy_alarms.failures, 1) + 1;
  record = &failures[serial % REMEMBERED_FAILURES];
  clear(record);
  record->run_id = run->id;
  record->serial = serial;
  record->cause =
      error ? ferry_error_create(ferry_error_code(error), ferry_error_message(error)) : NULL;
  atomic_fetch_add(fy_run_bucket(run->id), 1);
  return record;
}

void fy_run_stop(const fy_run *run, const ferry_error *error, bool ends_device) {
  fy_lock(&mutex);
  run_failure *record = record_failure(run, error);
  if (ends_device && !has_stopped(record, run->xla_ordinal)) {
    note_stopped(record, run->xla_ordinal);
  }
  fy_unlock(&mutex);
  wake_waiters();
}

ferry_error *fy_run_forget(int64_t id) {
  ferry_error *cause = NULL;
  fy_lock(&mutex);
  run_failure *record = find(id);
  if (record != NULL) {
    cause = record->cause;
    record->cause = NULL;
    clear(record);
  }
  fy_unlock(&mutex);
  return cause;
}
