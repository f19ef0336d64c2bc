// What an infeed's two ends share. Its host end is in put.c and its device end in read.c.
#ifndef FY_INFEED_INFEED_H
#define FY_INFEED_INFEED_H

#include "feed/engine.h"
#include "ferry/infeed.h"

// Picks the transport for a value on the host. A small one crosses the link about as quickly as it
// could be copied on the device, so it is not worth uploading ahead, unless its lender is waiting.
static inline const fy_transport *fy_infeed_transport(const ferry_device *device,
                                                      const ferry_shape *shape, bool is_lent) {
  if (device->driver->capabilities.cpu_addresses_memory) {
    return is_lent ? &fy_lend_transport : &fy_copy_transport;
  }
  return is_lent || shape->total_packed_bytes > FY_SMALL_PAYLOAD_BYTES ? &fy_upload_transport
                                                                       : &fy_copy_transport;
}

// Checks the regions that an item is read into or put from. `doing` is for the error.
FERRY_CHECKED ferry_error *fy_infeed_check_regions(const fy_feed_args *args, const char *doing);

#endif
