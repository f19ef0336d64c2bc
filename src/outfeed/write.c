// An outfeed's device end.
#include "outfeed/outfeed.h"

static ferry_error *check(fy_feed_args *args) {
  FY_TRY(fy_check_shape(args->shape));
  return fy_check_regions(args->shape, args->regions, args->count);
}

static const fy_transport *choose(const fy_feed_args *args) {
  const ferry_device *device = args->feed->device;
  return fy_works_in_place(device, args->stream) ? &fy_copy_transport
                                                 : fy_outfeed_stream_transport(device, args->shape);
}

static const fy_feed_operation write_item = {"ferry outfeed write", "writing to", FY_DEVICE_END,
                                             check, .choose = choose};

ferry_error *ferry_outfeed_write(ferry_outfeed *feed, ferry_stream *stream,
                                 const ferry_shape *shape, const ferry_region *leaves, size_t count,
                                 uint64_t tag, int64_t timeout_ns, ferry_cancel *cancel) {
  FY_REQUIRE(feed);
  FY_REQUIRE(shape);
  return fy_feed_run(&write_item, (fy_feed_args){.feed = (fy_feed *)feed,
                                                 .shape = shape,
                                                 .regions = leaves,
                                                 .count = count,
                                                 .stream = stream,
                                                 .timeout_ns = timeout_ns,
                                                 .cancel = cancel,
                                                 .tag = tag});
}
