// From XLA's number for a device to ferry's device and the front end's number.
#ifndef FY_XLA_FFI_DEVICES_H
#define FY_XLA_FFI_DEVICES_H

#include "base/error.h"
#include "ferry/stream.h"

// Remembers a look-up, so that the next takes no lock. Zeroed memory remembers nothing.
typedef struct fy_binding_cache {
  uint64_t generation;
  ferry_device *device; // Null if there is no binding.
  int64_t id;
} fy_binding_cache;

// `stream` is null on the host. `out_id` is written even after a failure, for the message.
FERRY_CHECKED ferry_error *fy_devices_locate(fy_binding_cache *cache, ferry_platform platform,
                                             int32_t xla_ordinal, ferry_stream *stream,
                                             ferry_device **out_device, int64_t *out_id);

#endif
