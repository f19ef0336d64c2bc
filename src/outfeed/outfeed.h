// What an outfeed's two ends share. Its device end is in write.c and its host end in take.c.
#ifndef FY_OUTFEED_OUTFEED_H
#define FY_OUTFEED_OUTFEED_H

#include "feed/engine.h"

// Picks the transport for a write that does not work in place. A small value reaches the host
// sooner than a second stream would start, so only a large one is worth a snapshot.
static inline const fy_transport *fy_outfeed_stream_transport(const ferry_device *device,
                                                              const ferry_shape *shape) {
  bool crosses_link = !device->driver->capabilities.cpu_addresses_memory;
  return crosses_link && shape->total_packed_bytes > FY_SMALL_PAYLOAD_BYTES
             ? &fy_snapshot_transport
             : &fy_download_transport;
}

#endif
