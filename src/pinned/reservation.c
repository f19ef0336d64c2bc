#include "pinned/reservation.h"

#include "base/worker.h"

static ferry_error *take_from_parent(fy_pool *parent, size_t bytes, unsigned flags,
                                     ferry_block **out_block) {
  FY_TRY(fy_pool_acquire(parent, bytes, flags | FY_POOL_MAY_FALL_BACK, out_block));
  fy_block_set_internal(*out_block);
  return NULL;
}

static ferry_error *take_slab(void *parent, size_t bytes, void **out_data, void **out_token) {
  ferry_block *block;
  FY_TRY(take_from_parent(parent, bytes, FY_POOL_MAY_GROW, &block));
  *out_data = ferry_block_data(block);
  *out_token = block;
  return NULL;
}

static void return_slab(void *parent, void *data, size_t bytes, void *token) {
  (void)parent;
  (void)data;
  (void)bytes;
  ferry_block_release(token);
}

ferry_error *fy_reservation_init(fy_reservation *reservation, const char *name, fy_pool *parent,
                                 size_t limit_bytes) {
  fy_pool_options options = {
      .name = name,
      .source = {.context = parent, .allocate = take_slab, .free = return_slab},
      .limit_bytes = limit_bytes,
      .slab_bytes = FY_RESERVATION_SLAB_BYTES,
      .alignment = fy_pool_get_options(parent)->alignment,
      .poisons_idle = fy_pool_get_options(parent)->poisons_idle,
  };
  *reservation = (fy_reservation){.parent = parent};
  return fy_pool_create(&options, &reservation->pool);
}

void fy_reservation_destroy(fy_reservation *reservation) {
  fy_pool_destroy(reservation->pool);
}

ferry_error *fy_reservation_acquire(fy_reservation *reservation, fy_allocation *allocation,
                                    size_t bytes, ferry_block **out_block) {
  fy_pool *pool = reservation->pool;
  ferry_block *block = fy_pool_acquire_or_null(pool, bytes, allocation->flags);
  if (block == NULL && fy_worker_current() == NULL) {
    FY_TRY(fy_pool_await(pool, bytes, allocation->wait, &block));
    // Slabs that have just become idle can make way for a larger one.
    block = block ? block : fy_pool_acquire_or_null(pool, bytes, allocation->flags);
  }
  if (block != NULL) {
    *out_block = block;
    return NULL;
  }
  allocation->has_spilled = true;
  return take_from_parent(reservation->parent, bytes, allocation->flags, out_block);
}

ferry_block *fy_reservation_acquire_optional(fy_reservation *reservation, fy_allocation *allocation,
                                             size_t bytes) {
  ferry_block *block = fy_pool_acquire_or_null(reservation->pool, bytes, allocation->flags);
  allocation->has_spilled |= block == NULL;
  return block ? block : fy_pool_acquire_or_null(reservation->parent, bytes, allocation->flags);
}

ferry_error *fy_reservation_reserve_contiguous(fy_reservation *reservation, size_t bytes) {
  if (bytes <= atomic_load(&reservation->contiguous_bytes)) {
    return NULL;
  }
  ferry_block *block;
  FY_TRY(fy_pool_acquire(reservation->pool, bytes, FY_POOL_MAY_GROW, &block));
  // A request made during the trim waits for this block, but briefly: the trim calls no driver.
  fy_block_set_in_flight(block);
  fy_pool_trim(reservation->pool);
  ferry_block_release(block);
  atomic_store(&reservation->contiguous_bytes, bytes);
  return NULL;
}

ferry_error *fy_reservation_trim(fy_reservation *reservation, size_t keep_bytes) {
  if (fy_reservation_bytes(reservation) > keep_bytes) {
    atomic_store(&reservation->contiguous_bytes, 0);
    fy_pool_trim(reservation->pool);
    // Otherwise the piece that is kept could be carved from a large slab, and keep all of it alive.
    fy_pool_trim(reservation->parent);
  }
  return fy_reservation_reserve_contiguous(reservation, keep_bytes);
}

size_t fy_reservation_bytes(const fy_reservation *reservation) {
  ferry_pinned_stats stats;
  fy_pool_get_stats(reservation->pool, &stats);
  return stats.reserved_bytes;
}
