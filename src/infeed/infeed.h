// What an infeed's two ends share. Its host end is in put.c and its device end in read.c.
#ifndef FY_INFEED_INFEED_H
#define FY_INFEED_INFEED_H

#include "feed/engine.h"
#include "ferry/infeed.h"

static inline const fy_transport *fy_infeed_transport(const ferry_device *device, bool is_lent) {
  if (!device->driver->capabilities.cpu_addresses_memory) {
    return &fy_upload_transport;
  }
  return is_lent ? &fy_lend_transport : &fy_copy_transport;
}

#endif
