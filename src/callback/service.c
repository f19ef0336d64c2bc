#include "callback/service.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "callback/signature.h"
#include "transfer/stock.h"

enum {
  MIN_ROOM_BYTES = 1 << 20,
  // One for the call in progress, and one for the last, whose results may still be on their way.
  MIN_BLOCKS = 2,
  // How far a program may run ahead of the calls that do not wait, and the room that that is worth.
  MAX_PENDING_CALLS = 1024,
  MAX_PENDING_BYTES = 32 << 20,
};

struct fy_service {
  fy_tenant tenant;
  ferry_device *device;
  fy_pool *room;
  atomic_size_t reserved_bytes; // In one piece.
  atomic_size_t handed_over_blocks;
  fy_signal block_returned;

  _Atomic(fy_worker *) worker; // Started by the first deferred call.
  atomic_uint_fast64_t posted;
  atomic_uint_fast64_t finished;
  atomic_size_t pending_bytes;
  fy_signal call_finished;
  _Atomic(ferry_error *) failure; // The first that nobody has been given.
};

struct fy_loan {
  fy_loan *next;
  ferry_block *block;
  fy_service *service; // Null unless the block is from its room.
  bool is_handed_over;
};

static ferry_error *take_slab(void *context, size_t bytes, void **out_data, void **out_token) {
  fy_service *service = context;
  ferry_block *block;
  FY_TRY(fy_stock_acquire(service->device, &(fy_stock){0}, bytes, &block));
  atomic_fetch_add(&service->tenant.pinned_blocks, 1);
  *out_data = ferry_block_data(block);
  *out_token = block;
  return NULL;
}

static void return_slab(void *context, void *data, size_t bytes, void *token) {
  (void)data;
  (void)bytes;
  fy_service *service = context;
  ferry_block_release(token);
  atomic_fetch_sub(&service->tenant.pinned_blocks, 1);
}

static void drain(fy_tenant *tenant) {
  fy_service *service = (fy_service *)tenant;
  // A deferred call may make another.
  while (atomic_load(&service->finished) != atomic_load(&service->posted)) {
    fy_service_await_deferred(service);
  }
}

static void trim(fy_tenant *tenant) {
  fy_service *service = (fy_service *)tenant;
  fy_pool_trim(service->room);
  atomic_store(&service->reserved_bytes, 0);
}

static void destroy(fy_tenant *tenant) {
  fy_service *service = (fy_service *)tenant;
  fy_worker_destroy(atomic_load(&service->worker));
  fy_pool_destroy(service->room);
  ferry_error_destroy(atomic_load(&service->failure));
  free(service);
}

// Calls must not take the whole pool, or ask for a slab that could never be pinned.
static size_t room_limit_bytes(const ferry_device *device) {
  return device->manager->pinned_limit_bytes / 2 / FY_CACHE_LINE * FY_CACHE_LINE;
}

// Null when memory runs out.
static fy_service *create_service(ferry_device *device) {
  fy_service *service = calloc(1, sizeof *service);
  if (service == NULL) {
    return NULL;
  }
  service->tenant = (fy_tenant){.drain = drain, .trim = trim, .destroy = destroy};
  service->device = device;
  fy_pool_options options = {
      .name = "the pinned room for calls",
      .source = {.context = service, .allocate = take_slab, .free = return_slab},
      .limit_bytes = room_limit_bytes(device),
      .slab_bytes = MIN_ROOM_BYTES,
      .alignment = FY_CACHE_LINE,
      .poisons_idle = true,
  };
  ferry_error *error = fy_pool_create(&options, &service->room);
  if (error != NULL) {
    ferry_error_destroy(error);
    free(service);
    return NULL;
  }
  return service;
}

// Made on first use. Null when memory runs out.
static fy_service *service_of(ferry_device *device) {
  fy_tenant *tenant = atomic_load(&device->calls);
  fy_service *made = tenant ? NULL : create_service(device);
  if (made == NULL) {
    return (fy_service *)tenant;
  }
  if (atomic_compare_exchange_strong(&device->calls, &tenant, &made->tenant)) {
    return made;
  }
  destroy(&made->tenant);
  return (fy_service *)tenant;
}

static size_t wanted_room_bytes(const ferry_device *device, const fy_signature *signature) {
  size_t limit_bytes = room_limit_bytes(device);
  size_t call_bytes = fy_saturating_add(signature->staging_bytes, signature->scratch_bytes);
  // The host platform's room grows during a call.
  if (device->driver->memory_is_host || call_bytes == 0 || call_bytes > limit_bytes) {
    return 0;
  }
  call_bytes = fy_align_up(call_bytes, FY_CACHE_LINE) + FY_CACHE_LINE; // A kernel has two blocks.
  size_t calls =
      signature->kind == FERRY_CALL_HOST
          ? MIN_BLOCKS
          : fy_max(MIN_BLOCKS, fy_min(MAX_PENDING_CALLS, MAX_PENDING_BYTES / call_bytes));
  return fy_min(fy_max(calls * call_bytes, MIN_ROOM_BYTES), limit_bytes);
}

// The room is one slab for the most demanding site, rather than one for each.
static ferry_error *reserve(ferry_device *device, size_t bytes) {
  fy_service *service = service_of(device);
  if (service == NULL) {
    return fy_out_of_memory();
  }
  if (bytes <= atomic_load(&service->reserved_bytes)) {
    return NULL;
  }
  ferry_block *block;
  FY_TRY(fy_pool_acquire(service->room, bytes, FY_POOL_MAY_GROW, &block));
  fy_pool_trim(service->room);
  ferry_block_release(block);
  atomic_store(&service->reserved_bytes, bytes);
  return NULL;
}

ferry_error *ferry_calls_reserve(ferry_device *device, const ferry_call_site_options *options) {
  FY_REQUIRE(device);
  FY_REQUIRE(options);
  FY_TRY(fy_fork_check());
  ferry_call_site_options known;
  FY_TRY(fy_sized_read("ferry_call_site_options", &known, sizeof known, options));
  known.struct_size = sizeof known;
  known.function = known.function ? known.function : "a function";
  known.constant_count = 0;
  fy_signature *signature;
  FY_TRY(fy_signature_create(&known, &signature));
  size_t bytes = wanted_room_bytes(device, signature);
  fy_signature_release(signature);
  ferry_error *error = bytes > 0 ? reserve(device, bytes) : NULL;
  return error ? fy_error_wrap(error, "reserving room for calls on %s", device->label) : NULL;
}

typedef struct room_request {
  fy_service *service;
  size_t bytes;
  ferry_block *block;
} room_request;

static bool is_settled(void *context) {
  room_request *request = context;
  fy_service *service = request->service;
  bool more_will_come = atomic_load(&service->handed_over_blocks) > 0;
  request->block =
      fy_pool_acquire_or_null(service->room, request->bytes, fy_growth(service->device, true));
  return request->block != NULL || !more_will_come || fy_on_worker_thread();
}

// Takes `block`.
static ferry_error *add_loan(ferry_block *block, fy_service *lender, fy_loan **loans,
                             void **out_data) {
  fy_loan *loan = malloc(sizeof *loan);
  if (loan == NULL) {
    ferry_block_release(block);
    return fy_out_of_memory();
  }
  *loan = (fy_loan){.next = *loans, .block = block, .service = lender};
  *loans = loan;
  *out_data = ferry_block_data(block);
  return NULL;
}

ferry_error *fy_borrow_pinned(ferry_device *device, size_t bytes, fy_loan **loans,
                              void **out_data) {
  room_request request = {.service = service_of(device), .bytes = bytes};
  if (request.service == NULL) {
    return fy_out_of_memory();
  }
  fy_wait_forever(&request.service->block_returned, is_settled, &request);
  if (request.block != NULL) {
    return add_loan(request.block, request.service, loans, out_data);
  }
  FY_TRY(fy_stock_acquire(device, &(fy_stock){.in_handler = true}, bytes, &request.block));
  return add_loan(request.block, NULL, loans, out_data);
}

ferry_error *fy_borrow_device_memory(ferry_device *device, size_t bytes, fy_loan **loans,
                                     void **out_data) {
  ferry_block *block;
  FY_TRY(fy_pool_acquire(device->memory, bytes, fy_growth(device, true), &block));
  return add_loan(block, NULL, loans, out_data);
}

void fy_loans_return(fy_loan *loans) {
  for (fy_loan *loan = loans, *next; loan != NULL; loan = next) {
    ferry_block_release(loan->block);
    if (loan->is_handed_over) {
      atomic_fetch_sub(&loan->service->handed_over_blocks, 1);
      fy_signal_notify(&loan->service->block_returned);
    }
    next = loan->next;
    free(loan);
  }
}

void fy_loans_hand_over(fy_loan *loans) {
  for (fy_loan *loan = loans; loan != NULL; loan = loan->next) {
    if (loan->service != NULL) {
      loan->is_handed_over = true;
      atomic_fetch_add(&loan->service->handed_over_blocks, 1);
    }
  }
}

static void return_after_fence(void *loans, ferry_error *error) {
  // Only a device fault fails a fence, and every later call reports that.
  ferry_error_destroy(error);
  fy_loans_return(loans);
}

ferry_error *fy_loans_return_behind(fy_loan *loans, fy_route *route) {
  fy_fence *fence = NULL;
  ferry_error *error = loans ? fy_route_mark(route, route->is_borrowed, &fence) : NULL;
  if (fence != NULL && route->is_borrowed) {
    fy_loans_hand_over(loans);
    fy_route_then(route, fence, return_after_fence, loans);
    return NULL;
  }
  error = fy_error_first(error, fy_fence_wait(fence));
  fy_loans_return(loans);
  fy_route_close(route);
  return error;
}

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
  return pending < MIN_BLOCKS || (pending < MAX_PENDING_CALLS && bytes <= MAX_PENDING_BYTES) ||
         fy_on_worker_thread();
}

ferry_error *fy_deferred_admit(ferry_device *device, size_t bytes, fy_deferred *deferred) {
  fy_service *service = service_of(device);
  if (service == NULL) {
    return fy_out_of_memory();
  }
  FY_TRY(atomic_load(&service->worker) == NULL ? start_worker(service) : NULL);
  *deferred = (fy_deferred){.service = service, .bytes = bytes};
  fy_wait_forever(&service->call_finished, has_space, deferred);
  return NULL;
}

static void run_deferred(fy_task *task) {
  fy_deferred *deferred = FY_CONTAINER_OF(task, fy_deferred, task);
  fy_service *service = deferred->service;
  size_t bytes = deferred->bytes;
  ferry_error *error = deferred->run(deferred);
  if (error != NULL) {
    error = fy_error_wrap(error, "a deferred call on %s failed", service->device->label);
    fy_warn("%s", ferry_error_message(error));
    ferry_error *none = NULL;
    if (!atomic_compare_exchange_strong(&service->failure, &none, error)) {
      ferry_error_destroy(error);
    }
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
  if (!is_reached(&goal) && !fy_on_worker_thread()) {
    fy_wait_forever(&service->call_finished, is_reached, &goal);
  }
}

ferry_error *ferry_calls_wait(ferry_device *device, int64_t timeout_ns, ferry_cancel *cancel) {
  FY_REQUIRE(device);
  FY_TRY(fy_fork_check());
  FY_TRY(fy_timeout_check(timeout_ns));
  if (fy_on_worker_thread()) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "cannot wait for deferred calls inside one of them, or inside a completion");
  }
  fy_service *service = (fy_service *)atomic_load(&device->calls);
  if (service == NULL) {
    return NULL;
  }
  milestone goal = {service, atomic_load(&service->posted)};
  fy_wait wait = {.timeout_ns = timeout_ns, .cancel = cancel};
  ferry_error *error = fy_wait_for(&wait, &service->call_finished, is_reached, &goal);
  return error ? fy_error_wrap(error, "waiting for the deferred calls on %s", device->label)
               : atomic_exchange(&service->failure, NULL);
}
