// Reserving memory for a device's calls, from the host's side. There is one piece of each kind of
// memory, sized for the most demanding site, rather than one for each site.
#include <stdlib.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "callback/deferred.h"
#include "callback/signature.h"
#include "layout/layout.h"
#include "manager/lane.h"
#include "value/offsets.h"

// The bytes to reserve for as many calls of `call_bytes` as may be pending at once.
static size_t bytes_for_calls(const fy_calls *calls, ferry_scratch_kind memory,
                              ferry_call_kind kind, size_t call_bytes) {
  size_t limit_bytes = fy_pool_get_options(calls->memory[memory].pool)->limit_bytes;
  bool calls_allocate = fy_program_pool_flags(calls->device) != 0;
  if (call_bytes == 0 || call_bytes > limit_bytes || calls_allocate) {
    return 0;
  }
  // A kernel's sizes and its scratch are two blocks, and each is rounded up.
  call_bytes = fy_pool_block_bytes(calls->memory[memory].pool, call_bytes + FY_CACHE_LINE);
  size_t ahead =
      kind == FERRY_CALL_HOST ? 0 : fy_min(FY_MAX_PENDING_CALLS, FY_MAX_PENDING_BYTES / call_bytes);
  size_t bytes = fy_saturating_multiply(fy_max(ahead, FY_MIN_PENDING_CALLS), call_bytes);
  return fy_min(fy_max(bytes, FY_RESERVATION_SLAB_BYTES), limit_bytes);
}

static size_t host_bytes(const ferry_shape *shape) {
  return shape->total_packed_bytes + fy_offsets_of(shape)->unpacked_bytes;
}

static ferry_error *start_threads(fy_calls *calls, const fy_signature *signature) {
  ferry_call_kind kind = signature->kind;
  if (kind != FERRY_CALL_DEVICE) {
    fy_copy_prepare(
        fy_max(host_bytes(signature->operand_shape), host_bytes(signature->result_shape)),
        calls->device->context->numa_node);
  }
  FY_TRY(fy_lanes_prepare(calls->device, FY_LANE_WATCHER));
  bool is_deferred = kind == FERRY_CALL_DEFERRED && !fy_works_in_place(calls->device, NULL);
  return is_deferred ? fy_deferred_prepare(calls) : NULL;
}

// Checks the options, starts the threads that such calls need, and works out their memory, which is
// not reserved yet.
static ferry_error *prepare(ferry_device *device, const ferry_call_site_options *options,
                            ferry_call_reservation *out_need) {
  FY_TRY(fy_fork_check());
  ferry_call_site_options known;
  FY_TRY(fy_sized_read("ferry_call_site_options", &known, sizeof known, options));
  known.struct_size = sizeof known;
  known.function = known.function ? known.function : "a function";
  known.constant_count = 0;
  known.timeout_ns = 0;
  fy_signature *signature;
  FY_TRY(fy_signature_create(&known, &signature));
  ferry_call_kind kind = signature->kind;
  size_t pinned_bytes = fy_saturating_add(signature->staging_bytes, known.pinned_scratch_bytes);
  fy_calls *calls;
  ferry_error *error = fy_calls_of(device, &calls);
  error = error ? error : start_threads(calls, signature);
  fy_signature_release(signature);
  FY_TRY(error);

  *out_need = (ferry_call_reservation){.calls = calls};
  out_need->bytes[FERRY_SCRATCH_PINNED] =
      bytes_for_calls(calls, FERRY_SCRATCH_PINNED, kind, pinned_bytes);
  out_need->bytes[FERRY_SCRATCH_DEVICE] =
      bytes_for_calls(calls, FERRY_SCRATCH_DEVICE, kind, known.device_scratch_bytes);
  return NULL;
}

// `must_lock` takes the lock even if the memory seems to be there, because a trim that began before
// `need` was listed as an owner may be about to free it.
static ferry_error *provide(const ferry_call_reservation *need, bool must_lock) {
  fy_calls *calls = need->calls;
  for (size_t kind = 0; kind < FY_SCRATCH_KINDS; kind++) {
    fy_reservation *memory = &calls->memory[kind];
    if (need->bytes[kind] > (must_lock ? 0 : atomic_load(&memory->contiguous_bytes))) {
      fy_blocking_lock_acquire(&calls->resizing);
      ferry_error *error = fy_reservation_reserve_contiguous(memory, need->bytes[kind]);
      fy_blocking_lock_release(&calls->resizing);
      if (error != NULL) {
        return fy_error_wrap(error, "reserving room for calls on %s", calls->device->label);
      }
    }
  }
  return NULL;
}

ferry_error *ferry_calls_reserve(ferry_device *device, const ferry_call_site_options *options) {
  FY_REQUIRE(device);
  FY_REQUIRE(options);
  ferry_call_reservation need;
  FY_TRY(prepare(device, options, &need));
  return provide(&need, false);
}

ferry_error *ferry_call_reservation_create(ferry_device *device,
                                           const ferry_call_site_options *options,
                                           ferry_call_reservation **out_reservation) {
  FY_REQUIRE(device);
  FY_REQUIRE(options);
  FY_REQUIRE(out_reservation);
  ferry_call_reservation need;
  FY_TRY(prepare(device, options, &need));
  ferry_call_reservation *owner = malloc(sizeof *owner);
  if (owner == NULL) {
    return fy_out_of_memory();
  }
  *owner = need;
  atomic_fetch_add(&device->references, 1);
  fy_lock(&device->mutex);
  owner->next = need.calls->owners;
  need.calls->owners = owner;
  fy_unlock(&device->mutex);
  ferry_error *error = provide(owner, true);
  if (error != NULL) {
    ferry_call_reservation_destroy(owner);
    return error;
  }
  *out_reservation = owner;
  return NULL;
}

void ferry_call_reservation_destroy(ferry_call_reservation *reservation) {
  if (reservation == NULL || fy_in_forked_child) {
    return;
  }
  ferry_device *device = reservation->calls->device;
  fy_lock(&device->mutex);
  ferry_call_reservation **link = &reservation->calls->owners;
  while (*link != reservation) {
    link = &(*link)->next;
  }
  *link = reservation->next;
  fy_unlock(&device->mutex);
  free(reservation);
  atomic_fetch_sub(&device->references, 1);
}
