// The insides of an outfeed.
#ifndef FY_OUTFEED_OUTFEED_H
#define FY_OUTFEED_OUTFEED_H

#include "outfeed/message.h"
#include "transfer/feed.h"

struct ferry_outfeed {
  fy_feed base;
  ferry_when_full when_full;
  atomic_uint_fast64_t last_arrival; // Its sequence number, if the feed drops its oldest.
};

// Whether a value is copied on the device first, so that the program's stream need not wait for the
// link. A small one crosses it sooner than a second stream would start.
static inline bool fy_outfeed_snapshots(const ferry_device *device, const ferry_shape *shape) {
  return !device->driver->capabilities.cpu_addresses_memory &&
         shape->total_packed_bytes > FY_SMALL_PAYLOAD_BYTES;
}

#endif
