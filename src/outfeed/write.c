// An outfeed's device end.
#include "outfeed/outfeed.h"

static const fy_feed_operation write_item = {"ferry outfeed write", "writing to", FY_DEVICE_END,
                                             fy_outfeed_check_write,
                                             .choose = fy_outfeed_transport};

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
