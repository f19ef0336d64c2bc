// An infeed's life. Its host end is in put.c and its device end in read.c.
#include "infeed/infeed.h"

#include "base/sized.h"
#include "transfer/payload.h"
#include "transfer/pipeline.h"

fy_footprint fy_infeed_footprint(const ferry_device *device, const ferry_shape *shape) {
  fy_footprint footprint = {.queue_bytes = shape->total_packed_bytes};
  if (device->driver->capabilities.cpu_addresses_memory) {
    footprint.header_bytes = FY_STORED_HEADER_BYTES;
    footprint.payload_bytes = fy_payload_bytes(shape);
  } else {
    footprint.header_bytes = sizeof(fy_infeed_item) + shape->dim_count * sizeof(int64_t);
    footprint.staging_bytes = fy_staging_bytes_for_shape(shape);
    footprint.device_bytes = fy_payload_bytes(shape);
  }
  return footprint;
}

void fy_infeed_item_release(fy_infeed_item *item, const ferry_error *outcome) {
  if (item->form == FY_INFEED_LENT) {
    fy_ending_finish(&item->lent, fy_error_share(outcome));
  }
  if (item->form == FY_INFEED_UPLOADED) {
    if (atomic_fetch_sub(&item->holders, 1) != 1) {
      return;
    }
    fy_fence_release(item->uploaded);
    ferry_block_release(item->on_device);
  }
  fy_item_free(&item->base);
}

static void discard_item(fy_queue_node *node) {
  fy_infeed_item *item = (fy_infeed_item *)node;
  ferry_error *outcome = item->form == FY_INFEED_LENT
                             ? fy_error(FERRY_CANCELLED, "the item was dropped before it was read")
                             : NULL;
  fy_infeed_item_release(item, outcome);
  ferry_error_destroy(outcome);
}

static const fy_feed_kind infeed_kind = {
    .noun = "infeed",
    .struct_bytes = sizeof(ferry_infeed),
    .default_capacity_items = 1024,
    .discard = discard_item,
};

static ferry_error *reserve(ferry_infeed *feed, const ferry_shape *shape) {
  FY_TRY(fy_check_shape(shape));
  fy_footprint footprint = fy_infeed_footprint(feed->base.device, shape);
  return fy_room_reserve(feed->base.room, &footprint);
}

ferry_error *ferry_infeed_create(ferry_device *device, const ferry_infeed_options *options,
                                 ferry_infeed **out_feed) {
  FY_REQUIRE(device);
  FY_REQUIRE(out_feed);
  ferry_infeed_options known;
  FY_TRY(fy_sized_read("ferry_infeed_options", &known, sizeof known, options));
  fy_feed *base;
  FY_TRY(fy_feed_create(device, &infeed_kind, known.name, known.capacity_items,
                        known.capacity_bytes, &base));
  ferry_infeed *feed = (ferry_infeed *)base;
  feed->is_padded = known.padded != 0;
  base->shape = ferry_shape_retain(known.shape);
  FY_TRY(fy_feed_publish(base, known.shape ? reserve(feed, known.shape) : NULL));
  *out_feed = feed;
  return NULL;
}

ferry_error *ferry_infeed_find(ferry_device *device, const char *name, ferry_infeed **out_feed) {
  FY_REQUIRE(device);
  FY_REQUIRE(out_feed);
  fy_feed *base;
  FY_TRY(fy_feed_find(device, &infeed_kind, name, &base));
  *out_feed = (ferry_infeed *)base;
  return NULL;
}

ferry_infeed *ferry_infeed_retain(ferry_infeed *feed) {
  return (ferry_infeed *)fy_feed_retain((fy_feed *)feed);
}

void ferry_infeed_release(ferry_infeed *feed) {
  fy_feed_release((fy_feed *)feed);
}

ferry_error *ferry_infeed_reserve(ferry_infeed *feed, const ferry_shape *shape) {
  FY_REQUIRE(feed);
  FY_REQUIRE(shape);
  FY_TRY(fy_fork_check());
  ferry_error *error = reserve(feed, shape);
  return error ? fy_error_wrap(error, "reserving room for %s", feed->base.label) : NULL;
}

void ferry_infeed_close(ferry_infeed *feed, const ferry_error *reason) {
  fy_feed_close((fy_feed *)feed, reason);
}

ferry_error *ferry_infeed_get_stats(ferry_infeed *feed, ferry_feed_stats *out_stats) {
  FY_REQUIRE(feed);
  FY_REQUIRE(out_stats);
  return fy_feed_get_stats(&feed->base, out_stats);
}
