#include "callback/deferred.h"

#include "base/numbers.h"
#include "ferry/callback.h"

static ferry_error *start_worker(fy_service *service) {
  fy_worker *none = NULL;
  fy_worker *worker;
  FY_TRY(fy_worker_create("ferry-callbacks", &worker));
  if (!atomic_compare_exchange_strong(&service->worker, &none, worker)) {
    fy_worker_destroy(worker);
  }
  return NULL;
}

// Threads that ask together may each add one call beyond the limits, which does no harm.
static bool has_space(void *context) {
  const fy_deferred *deferred = context;
  fy_service *service = deferred->service;
  uint64_t finished = atomic_load(&service->finished);
  uint64_t pending = atomic_load(&service->posted) - finished;
  size_t bytes = fy_saturating_add(atomic_load(&service->pending_bytes), deferred->bytes);
  return pending < FY_MIN_PENDING_CALLS ||
         (pending < FY_MAX_PENDING_CALLS && bytes <= FY_MAX_PENDING_BYTES) ||
         fy_worker_current() != NULL;
}

ferry_error *fy_deferred_admit(ferry_device *device, size_t bytes, fy_deferred *deferred) {
  fy_service *service = fy_service_of(device);
  if (service == NULL) {
    return fy_out_of_memory();
  }
  FY_TRY(atomic_load(&service->worker) == NULL ? start_worker(service) : NULL);
  *deferred = (fy_deferred){.service = service, .bytes = bytes};
  fy_signal_await(&service->call_finished, has_space, deferred);
  return NULL;
}

ferry_error *ferry_calls_set_failure_hook(ferry_device *device, ferry_failure_fn *hook,
                                          void *context) {
  FY_REQUIRE(device);
  FY_TRY(fy_fork_check());
  fy_service *service = fy_service_of(device);
  if (service == NULL) {
    return fy_out_of_memory();
  }
  fy_lock(&device->mutex);
  service->failure_hook = hook;
  service->failure_context = context;
  fy_unlock(&device->mutex);
  return NULL;
}

// Takes `error`.
static void report_failure(fy_service *service, ferry_error *error) {
  fy_lock(&service->device->mutex);
  ferry_failure_fn *hook = service->failure_hook;
  void *context = service->failure_context;
  fy_unlock(&service->device->mutex);
  if (hook != NULL) {
    hook(context, error);
    return;
  }
  fy_warn("%s", ferry_error_message(error));
  ferry_error *none = NULL;
  if (!atomic_compare_exchange_strong(&service->failure, &none, error)) {
    ferry_error_destroy(error);
  }
}

static void run_deferred(fy_task *task) {
  fy_deferred *deferred = FY_CONTAINER_OF(task, fy_deferred, task);
  fy_service *service = deferred->service;
  size_t bytes = deferred->bytes;
  ferry_error *error = deferred->run(deferred);
  if (error != NULL) {
    report_failure(service,
                   fy_error_wrap(error, "a deferred call on %s failed", service->device->label));
  }
  atomic_fetch_sub(&service->pending_bytes, bytes);
  atomic_fetch_add(&service->finished, 1);
  fy_signal_notify(&service->call_finished);
}

void fy_deferred_post(fy_deferred *deferred, ferry_error *(*run)(fy_deferred *deferred)) {
  fy_service *service = deferred->service;
  deferred->run = run;
  deferred->task.run = run_deferred;
  atomic_fetch_add(&service->pending_bytes, deferred->bytes);
  atomic_fetch_add(&service->posted, 1);
  fy_worker_post(atomic_load(&service->worker), &deferred->task);
}

typedef struct milestone {
  fy_service *service;
  uint64_t calls;
} milestone;

static bool is_reached(void *context) {
  const milestone *goal = context;
  return atomic_load(&goal->service->finished) >= goal->calls;
}

void fy_service_await_deferred(fy_service *service) {
  milestone goal = {service, atomic_load(&service->posted)};
  if (!is_reached(&goal) && fy_worker_current() == NULL) {
    fy_signal_await(&service->call_finished, is_reached, &goal);
  }
}

ferry_error *ferry_calls_wait(ferry_device *device, int64_t timeout_ns, ferry_cancel *cancel) {
  FY_REQUIRE(device);
  FY_TRY(fy_fork_check());
  FY_TRY(fy_timeout_check(timeout_ns));
  if (fy_worker_current() != NULL) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "cannot wait for deferred calls inside one of them, or inside a completion");
  }
  fy_service *service = fy_service_find(device);
  if (service == NULL) {
    return NULL;
  }
  milestone goal = {service, atomic_load(&service->posted)};
  fy_wait wait = {.timeout_ns = timeout_ns, .cancel = cancel};
  ferry_error *error = fy_wait_for(&wait, &service->call_finished, is_reached, &goal);
  return error ? fy_error_wrap(error, "waiting for the deferred calls on %s", device->label)
               : atomic_exchange(&service->failure, NULL);
}
