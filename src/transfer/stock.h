// Where a transfer gets its host memory.
#ifndef FY_TRANSFER_STOCK_H
#define FY_TRANSFER_STOCK_H

#include "transfer/device.h"

// Zeroed, it is the manager's pool, used from the host's side.
typedef struct fy_stock {
  fy_pool *room;    // Tried before the manager's pool. Or null.
  bool in_handler;  // A program is waiting, so on a GPU no pool may grow.
  bool missed_room; // Set when the room had no block.
} fy_stock;

static inline unsigned fy_growth(const ferry_device *device, bool in_handler) {
  return in_handler && !device->driver->capabilities.allocates_without_wait ? 0 : FY_POOL_MAY_GROW;
}

// A block that the work cannot do without: unpinned if need be, unless pinning is strict.
FERRY_CHECKED ferry_error *fy_stock_acquire(ferry_device *device, fy_stock *stock, size_t bytes,
                                            ferry_block **out_block);

// A block that would only make the work faster. Null if there is none to spare.
ferry_block *fy_stock_acquire_spare(ferry_device *device, const fy_stock *stock, size_t bytes);

// From one pool, with any error dropped.
ferry_block *fy_pool_acquire_or_null(fy_pool *pool, size_t bytes, unsigned flags);

#endif
