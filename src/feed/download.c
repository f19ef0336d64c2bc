// The two transports that bring a program's value to pinned memory with copies queued on a stream.
#include "feed/transports.h"

enum {
  LIVE_FETCH_ATTEMPTS = 2
};

static ferry_error *load_directly(fy_item *item, fy_feed_call *call) {
  FY_TRY(fy_copy_value(
      &call->lease, FY_DEVICE_TO_HOST,
      &(fy_value_copy){fy_item_value(item), fy_feed_program_value(call), .parts = FY_COPY_ALL}));
  return fy_fence_record(&call->lease, true, &call->fence);
}

static void read_sizes(fy_item *item, ferry_error *error) {
  fy_value value = fy_item_value(item);
  int64_t *live = fy_item_live(item);
  item->error = error == NULL && live != NULL ? fy_value_read_sizes(&value, live) : error;
}

const fy_transport fy_download_transport = {
    .item_bytes = sizeof(fy_item),
    .measure = fy_measure_pinned,
    .load = load_directly,
    .finish_copy = read_sizes,
    .unload = fy_unload_pinned,
};

// A static value is fetched from its snapshot in one piece. For a dynamic one the sizes come first,
// and then only the live elements.
typedef struct snapshot_item {
  fy_item base;
  ferry_block *snapshot; // Null if there was no memory for one, and the value came directly.
} snapshot_item;

static void measure_snapshot(const ferry_shape *shape, fy_footprint *footprint) {
  fy_measure_pinned(shape, footprint);
  footprint->device_bytes = footprint->payload_bytes;
}

static fy_value snapshot_value(const snapshot_item *self) {
  fy_value value = fy_item_value(&self->base);
  value.payload = ferry_block_data(self->snapshot);
  return value;
}

static ferry_error *queue_snapshot(snapshot_item *self, fy_feed_call *call) {
  fy_value snapshot = snapshot_value(self);
  unsigned parts = FY_COPY_ALL;
  if (snapshot.shape->dynamic_leaf_count > 0) {
    parts = FY_COPY_SIZES;
    // The elements will need the download lane. It is made now, while the write can still fail.
    fy_stream_lease lease;
    FY_TRY(fy_stream_lease_open(call->lease.device, NULL, FY_DEVICE_TO_HOST, &lease));
    fy_stream_lease_close(&lease);
  }
  FY_TRY(
      fy_copy_value(&call->lease, FY_DEVICE_TO_DEVICE,
                    &(fy_value_copy){snapshot, fy_feed_program_value(call), .parts = FY_COPY_ALL}));
  return fy_fetch_payload(&call->lease,
                          &(fy_value_copy){fy_item_value(&self->base), snapshot, .parts = parts},
                          &call->fence);
}

static ferry_error *load_by_snapshot(fy_item *item, fy_feed_call *call) {
  snapshot_item *self = (snapshot_item *)item;
  self->snapshot = fy_reservation_acquire_optional(&call->args.feed->on_device, &call->allocation,
                                                   fy_offsets_of(item->shape)->payload_bytes);
  ferry_error *error = self->snapshot ? queue_snapshot(self, call) : load_directly(item, call);
  if (error != NULL) {
    ferry_block_release(self->snapshot);
  }
  return error;
}

// This uses the download lane, as the relay lane may by now be waiting for the program's next step.
static ferry_error *fetch_live_elements(const snapshot_item *self) {
  const fy_item *item = &self->base;
  fy_stream_lease lease;
  FY_TRY(fy_stream_lease_open(fy_item_feed(item)->device, NULL, FY_DEVICE_TO_HOST, &lease));
  fy_value_copy copy = {fy_item_value(item), snapshot_value(self), FY_COPY_ELEMENTS,
                        fy_item_live(item)};
  fy_fence *fence;
  ferry_error *error = fy_fetch_payload(&lease, &copy, &fence);
  error = error ? error : fy_fence_wait(fence);
  fy_stream_lease_close(&lease);
  return error;
}

static void finish_snapshot(fy_item *item, ferry_error *error) {
  snapshot_item *self = (snapshot_item *)item;
  read_sizes(item, error);
  if (item->error == NULL && self->snapshot != NULL && item->shape->dynamic_leaf_count > 0) {
    // The write has been accepted, so a transient failure is worth a retry.
    int attempts = 0;
    do {
      ferry_error_destroy(item->error);
      item->error = fetch_live_elements(self);
    } while (item->error != NULL && ++attempts < LIVE_FETCH_ATTEMPTS);
  }
  ferry_block_release(self->snapshot);
}

const fy_transport fy_snapshot_transport = {
    .item_bytes = sizeof(snapshot_item),
    .measure = measure_snapshot,
    .load = load_by_snapshot,
    .finish_copy = finish_snapshot,
    .unload = fy_unload_pinned,
};
