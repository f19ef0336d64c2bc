// A binding maps XLA's ordinal for a device to ferry's device and to the front end's number for it.
#ifndef FY_XLA_FFI_DEVICES_H
#define FY_XLA_FFI_DEVICES_H

#include "base/registry.h"
#include "ferry/stream.h"

// A call site remembers its last look-up here, so that the next takes no lock. It starts zeroed,
// and serves only one platform and ordinal.
typedef struct fy_binding_cache {
  fy_link binding;
  ferry_device *shared_host_device; // The host platform uses it while there is no binding.
} fy_binding_cache;

void fy_binding_cache_free(fy_binding_cache *cache);

// Finds the device that a call runs on. `stream` is null on the host platform. `out_id` is written
// even after a failure, so that the message can name the device.
FERRY_CHECKED ferry_error *fy_devices_locate(fy_binding_cache *cache, ferry_platform platform,
                                             int32_t xla_ordinal, ferry_stream *stream,
                                             ferry_device **out_device, int64_t *out_id);

#endif
