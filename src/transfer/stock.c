#include "transfer/stock.h"

ferry_block *fy_pool_acquire_or_null(fy_pool *pool, size_t bytes, unsigned flags) {
  ferry_block *block = fy_pool_try_acquire(pool, bytes);
  if (block != NULL || flags == 0) {
    return block;
  }
  ferry_error *error = fy_pool_acquire(pool, bytes, flags, &block);
  bool failed = error != NULL;
  ferry_error_destroy(error);
  return failed ? NULL : block;
}

ferry_error *fy_stock_acquire(ferry_device *device, fy_stock *stock, size_t bytes,
                              ferry_block **out_block) {
  unsigned growth = fy_growth(device, stock->in_handler);
  if (stock->room != NULL) {
    *out_block = fy_pool_acquire_or_null(stock->room, bytes, growth);
    if (*out_block != NULL) {
      return NULL;
    }
    stock->missed_room = true;
  }
  return fy_pool_acquire(device->manager->pinned, bytes, growth | FY_POOL_MAY_FALL_BACK, out_block);
}

ferry_block *fy_stock_acquire_spare(ferry_device *device, const fy_stock *stock, size_t bytes) {
  fy_pool *pool = stock->room && !stock->missed_room ? stock->room : device->manager->pinned;
  return fy_pool_acquire_or_null(pool, bytes, fy_growth(device, stock->in_handler));
}
