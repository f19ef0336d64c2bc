// From XLA's number for a device to ferry's device and the front end's number.
#ifndef FY_XLA_FFI_DEVICES_H
#define FY_XLA_FFI_DEVICES_H

#include "base/registry.h"
#include "ferry/stream.h"

// Remembers a look-up, so that the next takes no lock. Zeroed memory remembers nothing.
typedef struct fy_binding_cache {
  fy_link binding;
  ferry_device *shared_host_device; // The host platform uses it while there is no binding.
} fy_binding_cache;

void fy_binding_cache_free(fy_binding_cache *cache);

// `stream` is null on the host. `out_id` is written even after a failure, for the message.
FERRY_CHECKED ferry_error *fy_devices_locate(fy_binding_cache *cache, ferry_platform platform,
                                             int32_t xla_ordinal, ferry_stream *stream,
                                             ferry_device **out_device, int64_t *out_id);

#endif
