// An outfeed's life. Its device end is in write.c and its host end in take.c.
#include "outfeed/outfeed.h"

#include <inttypes.h>

#include "base/sized.h"

static void discard_message(fy_queue_node *node) {
  fy_message_drop((ferry_message *)node);
}

// Room for a full queue of the smallest messages, since the device end cannot make any.
static ferry_error *reserve_a_start(fy_feed *feed) {
  fy_footprint scalar = {
      .queue_bytes = sizeof(int64_t),
      .header_bytes = sizeof(ferry_message) + sizeof(ferry_view),
      .payload_bytes = sizeof(int64_t),
  };
  return fy_room_reserve(feed->room, &scalar);
}

static const fy_feed_kind outfeed_kind = {
    .noun = "outfeed",
    .struct_bytes = sizeof(ferry_outfeed),
    .default_capacity_items = 16384,
    .discard = discard_message,
    .prepare_default = reserve_a_start,
};

ferry_error *ferry_outfeed_create(ferry_device *device, const ferry_outfeed_options *options,
                                  ferry_outfeed **out_feed) {
  FY_REQUIRE(device);
  FY_REQUIRE(out_feed);
  ferry_outfeed_options known;
  FY_TRY(fy_sized_read("ferry_outfeed_options", &known, sizeof known, options));
  if (known.when_full > FERRY_WHEN_FULL_ERROR) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "when_full is %" PRIu64 "; it must be 0 (block), 1 (drop oldest) or 2 (error)",
                    known.when_full);
  }
  fy_feed *base;
  FY_TRY(fy_feed_create(device, &outfeed_kind, known.name, known.capacity_items,
                        known.capacity_bytes, &base));
  ferry_outfeed *feed = (ferry_outfeed *)base;
  feed->when_full = (ferry_when_full)known.when_full;
  FY_TRY(fy_feed_publish(base, reserve_a_start(base)));
  *out_feed = feed;
  return NULL;
}

ferry_error *ferry_outfeed_find(ferry_device *device, const char *name, ferry_outfeed **out_feed) {
  FY_REQUIRE(device);
  FY_REQUIRE(out_feed);
  fy_feed *base;
  FY_TRY(fy_feed_find(device, &outfeed_kind, name, &base));
  *out_feed = (ferry_outfeed *)base;
  return NULL;
}

ferry_outfeed *ferry_outfeed_retain(ferry_outfeed *feed) {
  return (ferry_outfeed *)fy_feed_retain((fy_feed *)feed);
}

void ferry_outfeed_release(ferry_outfeed *feed) {
  fy_feed_release((fy_feed *)feed);
}

ferry_error *ferry_outfeed_reserve(ferry_outfeed *feed, const ferry_shape *shape) {
  FY_REQUIRE(feed);
  FY_REQUIRE(shape);
  FY_TRY(fy_fork_check());
  ferry_error *error = fy_check_shape(shape);
  if (error == NULL) {
    fy_footprint footprint = fy_message_footprint(shape);
    if (fy_outfeed_snapshots(feed->base.device, shape)) {
      footprint.device_bytes = fy_payload_bytes(shape);
    }
    error = fy_room_reserve(feed->base.room, &footprint);
  }
  return error ? fy_error_wrap(error, "reserving room for %s", feed->base.label) : NULL;
}

void ferry_outfeed_close(ferry_outfeed *feed, const ferry_error *reason) {
  fy_feed_close((fy_feed *)feed, reason);
}

ferry_error *ferry_outfeed_get_stats(ferry_outfeed *feed, ferry_feed_stats *out_stats) {
  FY_REQUIRE(feed);
  FY_REQUIRE(out_stats);
  return fy_feed_get_stats(&feed->base, out_stats);
}
