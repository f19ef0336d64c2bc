// Creating, finding and closing infeeds, and reserving their memory.
#include "infeed/infeed.h"

#include "base/sized.h"
#include "feed/footprint.h"
#include "feed/scatter.h"

static ferry_error *reserve(fy_feed *feed, const ferry_shape *shape) {
  if (feed->parts != NULL) {
    return fy_scatter_reserve(feed); // Its items have only one shape.
  }
  const fy_transport *planned = fy_infeed_transport(feed, shape, false);
  FY_TRY(fy_feed_reserve_shape(feed, planned, shape));
  const fy_transport *actual = fy_infeed_transport(feed, shape, false); // Pinning may have failed.
  return actual == planned ? NULL : fy_feed_reserve_shape(feed, actual, shape);
}

static ferry_error *reserve_own_shape(fy_feed *feed) {
  return feed->shape ? reserve(feed, feed->shape) : NULL;
}

static const fy_feed_kind infeed_kind = {
    .noun = "infeed",
    .default_capacity_items = 1024,
    .prepare = reserve_own_shape,
};

ferry_error *ferry_infeed_create(ferry_device *device, const ferry_infeed_options *options,
                                 ferry_infeed **out_feed) {
  FY_REQUIRE(device);
  FY_REQUIRE(out_feed);
  ferry_infeed_options known;
  FY_TRY(fy_sized_read("ferry_infeed_options", &known, sizeof known, options));
  fy_feed_options common = {.name = known.name,
                            .origin = known.origin,
                            .capacity_items = known.capacity_items,
                            .capacity_bytes = known.capacity_bytes,
                            .shape = known.shape,
                            .is_padded = known.padded != 0,
                            .parts = known.parts,
                            .part_count = known.part_count};
  fy_feed *feed;
  FY_TRY(fy_feed_create(device, &infeed_kind, &common, &feed));
  *out_feed = (ferry_infeed *)feed;
  return NULL;
}

ferry_error *ferry_infeed_find(ferry_device *device, const char *name, ferry_infeed **out_feed) {
  FY_REQUIRE(device);
  FY_REQUIRE(out_feed);
  fy_feed *feed;
  FY_TRY(fy_feed_find(device, &infeed_kind, name, &feed));
  *out_feed = (ferry_infeed *)feed;
  return NULL;
}

ferry_error *ferry_infeed_find_latest(ferry_device *device, const char *name,
                                      ferry_infeed **out_feed) {
  FY_REQUIRE(device);
  FY_REQUIRE(out_feed);
  fy_feed *feed;
  FY_TRY(fy_feed_find_latest(device, &infeed_kind, name, &feed));
  *out_feed = (ferry_infeed *)feed;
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
  ferry_error *error = reserve((fy_feed *)feed, shape);
  return error ? fy_error_wrap(error, "reserving room for %s", ((fy_feed *)feed)->label) : NULL;
}

void ferry_infeed_close(ferry_infeed *feed, const ferry_error *reason) {
  fy_feed_close((fy_feed *)feed, reason);
}

void ferry_infeed_cancel(ferry_infeed *feed, const char *reason) {
  fy_feed_cancel((fy_feed *)feed, reason);
}

void ferry_infeed_free_name(ferry_infeed *feed) {
  fy_feed_free_name((fy_feed *)feed);
}

ferry_error *ferry_infeed_get_stats(ferry_infeed *feed, ferry_feed_stats *out_stats) {
  FY_REQUIRE(feed);
  FY_REQUIRE(out_stats);
  return fy_feed_get_stats((fy_feed *)feed, out_stats);
}
