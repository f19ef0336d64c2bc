#include "callback/calls.h"

#include <stdlib.h>

#include "base/numbers.h"

// `finished` is read first, so that a deferred call that another one posts is not missed.
static bool is_idle(void *context) {
  fy_calls *calls = context;
  uint64_t finished = atomic_load(&calls->finished);
  return finished == atomic_load(&calls->posted);
}

static void drain(ferry_device *device) {
  fy_calls *calls = fy_calls_find(device);
  fy_signal_await(&calls->call_finished, is_idle, calls);
}

static ferry_error *trim(ferry_device *device) {
  fy_calls *calls = fy_calls_find(device);
  ferry_error *error = NULL;
  fy_blocking_lock_acquire(&calls->resizing);
  for (size_t kind = 0; kind < FY_SCRATCH_KINDS; kind++) {
    size_t keep_bytes = 0;
    fy_lock(&device->mutex);
    for (const ferry_call_reservation *owner = calls->owners; owner != NULL; owner = owner->next) {
      keep_bytes = fy_max(keep_bytes, owner->bytes[kind]);
    }
    fy_unlock(&device->mutex);
    error = fy_error_first(error, fy_reservation_trim(&calls->memory[kind], keep_bytes));
  }
  fy_blocking_lock_release(&calls->resizing);
  return error ? fy_error_wrap(error, "keeping memory for the calls on %s", device->label) : NULL;
}

static void free_calls(fy_calls *calls) {
  fy_worker_destroy(atomic_load(&calls->worker));
  for (size_t kind = 0; kind < FY_SCRATCH_KINDS; kind++) {
    fy_reservation_destroy(&calls->memory[kind]);
  }
  ferry_error_destroy(atomic_load(&calls->failure));
  free(calls);
}

static void destroy(ferry_device *device) {
  free_calls(fy_calls_find(device));
}

static const fy_device_hooks hooks = {.drain = drain, .trim = trim, .destroy = destroy};

// Calls may take half of each kind of memory.
static ferry_error *init_memory(fy_calls *calls, ferry_scratch_kind kind, const char *name,
                                fy_pool *parent, size_t total_bytes) {
  return fy_reservation_init(&calls->memory[kind], name, parent, &calls->device->backlog.reclaimer,
                             total_bytes / 2);
}

static ferry_error *init(fy_calls *calls, ferry_device *device) {
  calls->device = device;
  FY_TRY(init_memory(calls, FERRY_SCRATCH_PINNED, "pinned memory for calls", device->pinned,
                     device->manager->pinned_limit_bytes));
  return init_memory(calls, FERRY_SCRATCH_DEVICE, "device memory for calls", device->memory,
                     device->context->memory_bytes);
}

ferry_error *fy_calls_of(ferry_device *device, fy_calls **out_calls) {
  if ((*out_calls = fy_calls_find(device)) != NULL) {
    return NULL;
  }
  fy_calls *calls = calloc(1, sizeof *calls);
  if (calls == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = init(calls, device);
  if (error == NULL && atomic_compare_exchange_strong(&device->calls, out_calls, calls)) {
    atomic_store(&device->hooks[FY_CALL_HOOKS], &hooks);
    *out_calls = calls;
  } else {
    free_calls(calls);
  }
  return error;
}
