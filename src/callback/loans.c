#include "callback/loans.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "callback/service.h"
#include "callback/signature.h"
#include "transfer/stock.h"

struct fy_loan {
  fy_loan *next;
  ferry_block *block;
  fy_call_room *room; // Null if the block is from elsewhere.
  bool is_handed_over;
};

static size_t wanted_bytes(const fy_call_room *room, ferry_call_kind kind, size_t call_bytes) {
  if (call_bytes == 0 || call_bytes > room->limit_bytes) {
    return 0;
  }
  // A kernel's sizes and its scratch are two blocks, and each is rounded up.
  call_bytes = fy_pool_block_bytes(room->pool, call_bytes + FY_CACHE_LINE);
  size_t ahead =
      kind == FERRY_CALL_HOST ? 0 : fy_min(FY_MAX_PENDING_CALLS, FY_MAX_PENDING_BYTES / call_bytes);
  size_t bytes = fy_saturating_multiply(fy_max(ahead, FY_MIN_PENDING_CALLS), call_bytes);
  return fy_min(fy_max(bytes, FY_MIN_CALL_ROOM_BYTES), room->limit_bytes);
}

static void announce_return(fy_call_room *room) {
  atomic_fetch_sub(&room->handed_over_blocks, 1);
  fy_signal_notify(&room->block_returned);
}

// The room is one slab for the most demanding site, rather than one for each.
static ferry_error *replace_slabs(fy_call_room *room, size_t bytes) {
  ferry_block *block;
  FY_TRY(fy_pool_acquire(room->pool, bytes, FY_POOL_MAY_GROW, &block));
  // A call that comes while the old slabs go waits for the new one, which takes no driver call.
  atomic_fetch_add(&room->handed_over_blocks, 1);
  fy_pool_trim(room->pool);
  ferry_block_release(block);
  announce_return(room);
  atomic_store(&room->reserved_bytes, bytes);
  return NULL;
}

static ferry_error *reserve_in(fy_call_room *room, ferry_call_kind kind, size_t call_bytes) {
  size_t bytes = wanted_bytes(room, kind, call_bytes);
  if (bytes <= atomic_load(&room->reserved_bytes)) {
    return NULL;
  }
  fy_blocking_lock_acquire(&room->resizing);
  ferry_error *error =
      bytes > atomic_load(&room->reserved_bytes) ? replace_slabs(room, bytes) : NULL;
  fy_blocking_lock_release(&room->resizing);
  return error;
}

static ferry_error *reserve(ferry_device *device, const fy_signature *signature,
                            const ferry_call_site_options *options) {
  // The host platform's rooms grow during a call.
  if (device->driver->capabilities.cpu_addresses_memory) {
    return NULL;
  }
  fy_service *service = fy_service_of(device);
  if (service == NULL) {
    return fy_out_of_memory();
  }
  FY_TRY(reserve_in(&service->pinned, signature->kind,
                    fy_saturating_add(signature->staging_bytes, options->pinned_scratch_bytes)));
  return reserve_in(&service->on_device, signature->kind, options->device_scratch_bytes);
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
  ferry_error *error = reserve(device, signature, &known);
  fy_signature_release(signature);
  return error ? fy_error_wrap(error, "reserving room for calls on %s", device->label) : NULL;
}

typedef struct room_request {
  fy_call_room *room;
  size_t bytes;
  unsigned growth;
  ferry_block *block;
} room_request;

static bool is_settled(void *context) {
  room_request *request = context;
  bool more_will_come = atomic_load(&request->room->handed_over_blocks) > 0;
  request->block = fy_pool_acquire_or_null(request->room->pool, request->bytes, request->growth);
  return request->block != NULL || !more_will_come || fy_worker_current() != NULL;
}

ferry_error *fy_borrow(ferry_device *device, ferry_scratch_kind kind, size_t bytes, fy_loan **loans,
                       void **out_data) {
  fy_service *service = fy_service_of(device);
  fy_loan *loan = service ? malloc(sizeof *loan) : NULL;
  if (loan == NULL) {
    return fy_out_of_memory();
  }
  bool is_pinned = kind == FERRY_SCRATCH_PINNED;
  room_request request = {.room = is_pinned ? &service->pinned : &service->on_device,
                          .bytes = bytes,
                          .growth = fy_growth(device, true)};
  fy_signal_await(&request.room->block_returned, is_settled, &request);
  *loan = (fy_loan){.next = *loans, .block = request.block, .room = request.room};
  ferry_error *error = NULL;
  if (loan->block == NULL) {
    loan->room = NULL;
    error = is_pinned
                ? fy_stock_acquire(device, &(fy_stock){.in_handler = true}, bytes, &loan->block)
                : fy_pool_acquire(device->memory, bytes, request.growth, &loan->block);
  }
  if (error != NULL) {
    free(loan);
    return error;
  }
  *loans = loan;
  *out_data = ferry_block_data(loan->block);
  return NULL;
}

void fy_loans_return(fy_loan *loans) {
  for (fy_loan *loan = loans, *next; loan != NULL; loan = next) {
    ferry_block_release(loan->block);
    if (loan->is_handed_over) {
      announce_return(loan->room);
    }
    next = loan->next;
    free(loan);
  }
}

void fy_loans_hand_over(fy_loan *loans) {
  for (fy_loan *loan = loans; loan != NULL; loan = loan->next) {
    if (loan->room != NULL) {
      loan->is_handed_over = true;
      atomic_fetch_add(&loan->room->handed_over_blocks, 1);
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
