#include "transfer/sublet.h"

#include "transfer/stock.h"

static ferry_error *take_pinned(void *context, size_t bytes, void **out_data, void **out_token) {
  const fy_sublet *sublet = context;
  ferry_block *block;
  FY_TRY(fy_stock_acquire(sublet->device, &(fy_stock){0}, bytes, &block));
  atomic_fetch_add(sublet->pinned_blocks, 1);
  *out_data = ferry_block_data(block);
  *out_token = block;
  return NULL;
}

static ferry_error *take_device(void *context, size_t bytes, void **out_data, void **out_token) {
  const fy_sublet *sublet = context;
  ferry_block *block;
  FY_TRY(fy_device_allocate(sublet->device, bytes, &block));
  *out_data = ferry_block_data(block);
  *out_token = block;
  return NULL;
}

static void give_back(void *context, void *data, size_t bytes, void *token) {
  (void)context;
  (void)data;
  (void)bytes;
  ferry_block_release(token);
}

static void give_back_pinned(void *context, void *data, size_t bytes, void *token) {
  const fy_sublet *sublet = context;
  give_back(context, data, bytes, token);
  atomic_fetch_sub(sublet->pinned_blocks, 1);
}

fy_slab_source fy_sublet_pinned_slabs(fy_sublet *sublet) {
  return (fy_slab_source){.context = sublet, .allocate = take_pinned, .free = give_back_pinned};
}

fy_slab_source fy_sublet_device_slabs(fy_sublet *sublet) {
  return (fy_slab_source){.context = sublet, .allocate = take_device, .free = give_back};
}
