// The transport for a value that is on the device already, and never leaves it.
//
// The item is ready once its copy has run, so a read need not follow the producer's stream.
#include "feed/transports.h"

typedef struct device_item {
  fy_item base; // Its payload is in `block`.
  ferry_block *block;
} device_item;

static void measure(const ferry_shape *shape, fy_footprint *footprint) {
  footprint->device_bytes = fy_offsets_of(shape)->payload_bytes;
}

// The stored sizes stay on the device, so the elements are copied up to the bounds.
static ferry_error *copy(fy_feed_call *call, fy_value to, fy_value from) {
  fy_value_copy whole = {to, from, .parts = FY_COPY_ALL};
  if (call->lease.lane == NULL) {
    fy_copy_value_now(&whole);
    return NULL;
  }
  FY_TRY(fy_copy_value(&call->lease, FY_DEVICE_TO_DEVICE, &whole));
  return fy_fence_record(&call->lease, call->lease.is_borrowed, &call->fence);
}

static ferry_error *load(fy_item *item, fy_feed_call *call) {
  device_item *self = (device_item *)item;
  FY_TRY(fy_reservation_acquire(&call->args.feed->on_device, &call->allocation,
                                fy_offsets_of(item->shape)->payload_bytes, &self->block));
  item->payload = ferry_block_data(self->block);
  ferry_error *error = copy(call, fy_item_value(item), fy_feed_program_value(call));
  if (error != NULL) {
    ferry_block_release(self->block);
  }
  return error;
}

static ferry_error *unload(fy_item *item, fy_feed_call *call) {
  return copy(call, fy_feed_program_value(call), fy_item_value(item));
}

static void finish_copy(fy_item *item, ferry_error *error) {
  (void)item;
  // Only a device fault fails a fence, and every later call reports that.
  ferry_error_destroy(error);
}

static void destroy(fy_item *item) {
  ferry_block_release(((device_item *)item)->block);
}

const fy_transport fy_device_transport = {
    .item_bytes = sizeof(device_item),
    .is_on_device = true,
    .measure = measure,
    .load = load,
    .unload = unload,
    .finish_copy = finish_copy,
    .destroy = destroy,
};
