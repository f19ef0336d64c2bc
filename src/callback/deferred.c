#include "callback/deferred.h"

#include "base/numbers.h"
#include "ferry/callback.h"

ferry_error *fy_deferred_prepare(fy_calls *calls) {
  if (atomic_load(&calls->worker) != NULL) {
    return NULL;
  }
  fy_worker *none = NULL;
  fy_worker *worker;
  FY_TRY(fy_worker_create("ferry-callbacks", &worker));
  if (!atomic_compare_exchange_strong(&calls->worker, &none, worker)) {
    fy_worker_destroy(worker);
  }
  return NULL;
}

// Threads that ask together may each add one call beyond the limits, which does no harm.
static bool has_space(void *context) {
  const fy_deferred *deferred = context;
  fy_calls *calls = deferred->calls;
  uint64_t finished = atomic_load(&calls->finished);
  uint64_t pending = atomic_load(&calls->posted) - finished;
  size_t bytes = fy_saturating_add(atomic_load(&calls->pending_bytes), deferred->bytes);
  return pending < FY_MIN_PENDING_CALLS ||
         (pending < FY_MAX_PENDING_CALLS && bytes <= FY_MAX_PENDING_BYTES) ||
         fy_worker_current() != NULL;
}

// Takes `error`, which may be null.
static ferry_error *explain_wait(const ferry_device *device, ferry_error *error) {
  return error ? fy_error_wrap(error, "waiting for the deferred calls on %s", device->label) : NULL;
}

ferry_error *fy_deferred_admit(ferry_device *device, size_t bytes, fy_wait *wait,
                               fy_deferred *deferred) {
  fy_calls *calls;
  FY_TRY(fy_calls_of(device, &calls));
  FY_TRY(fy_deferred_prepare(calls));
  *deferred = (fy_deferred){.calls = calls, .bytes = bytes};
  return explain_wait(device, fy_wait_for(wait, &calls->call_finished, has_space, deferred));
}

ferry_error *ferry_calls_set_failure_hook(ferry_device *device, ferry_failure_fn *hook,
                                          void *context) {
  FY_REQUIRE(device);
  FY_TRY(fy_fork_check());
  fy_calls *calls;
  FY_TRY(fy_calls_of(device, &calls));
  fy_lock(&device->mutex);
  calls->failure_hook = hook;
  calls->failure_context = context;
  fy_unlock(&device->mutex);
  return NULL;
}

// Takes `error`.
static void report_failure(fy_calls *calls, ferry_error *error) {
  fy_lock(&calls->device->mutex);
  ferry_failure_fn *hook = calls->failure_hook;
  void *context = calls->failure_context;
  fy_unlock(&calls->device->mutex);
  if (hook != NULL) {
    hook(context, error);
    return;
  }
  fy_warn("%s", ferry_error_message(error));
  ferry_error *none = NULL;
  if (!atomic_compare_exchange_strong(&calls->failure, &none, error)) {
    ferry_error_destroy(error);
  }
}

static void run_deferred(fy_task *task) {
  fy_deferred *deferred = FY_CONTAINER_OF(task, fy_deferred, task);
  fy_calls *calls = deferred->calls;
  size_t bytes = deferred->bytes;
  ferry_error *error = deferred->run(deferred);
  if (error != NULL) {
    report_failure(calls,
                   fy_error_wrap(error, "a deferred call on %s failed", calls->device->label));
  }
  atomic_fetch_sub(&calls->pending_bytes, bytes);
  atomic_fetch_add(&calls->finished, 1);
  fy_signal_notify(&calls->call_finished);
}

void fy_deferred_post(fy_deferred *deferred, ferry_error *(*run)(fy_deferred *deferred)) {
  fy_calls *calls = deferred->calls;
  deferred->run = run;
  deferred->task.run = run_deferred;
  atomic_fetch_add(&calls->pending_bytes, deferred->bytes);
  atomic_fetch_add(&calls->posted, 1);
  fy_worker_post(atomic_load(&calls->worker), &deferred->task);
}

typedef struct call_count {
  fy_calls *calls;
  uint64_t count;
} call_count;

static bool have_finished(void *context) {
  const call_count *goal = context;
  return atomic_load(&goal->calls->finished) >= goal->count;
}

ferry_error *fy_deferred_await(ferry_device *device, fy_wait *wait) {
  if (!fy_deferred_are_pending(device) || fy_worker_current() != NULL) {
    return NULL;
  }
  fy_calls *calls = fy_calls_find(device);
  call_count goal = {calls, atomic_load(&calls->posted)};
  return explain_wait(device, fy_wait_for(wait, &calls->call_finished, have_finished, &goal));
}

ferry_error *ferry_calls_wait(ferry_device *device, int64_t timeout_ns, ferry_cancel *cancel) {
  FY_REQUIRE(device);
  FY_TRY(fy_fork_check());
  FY_TRY(fy_timeout_check(timeout_ns));
  if (fy_worker_current() != NULL) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "cannot wait for deferred calls inside one of them, or inside a completion");
  }
  // After a device fault each pending call fails at once, and those failures are what this gives.
  FY_TRY(fy_deferred_await(device, &(fy_wait){.timeout_ns = timeout_ns, .cancel = cancel}));
  fy_calls *calls = fy_calls_find(device);
  return calls ? atomic_exchange(&calls->failure, NULL) : NULL;
}
