// Opening and closing a manager's devices.
#ifndef FY_MANAGER_OPEN_H
#define FY_MANAGER_OPEN_H

#include "manager/device.h"

FERRY_CHECKED ferry_error *fy_device_open(ferry_manager *manager, int32_t ordinal,
                                          ferry_device **out_device);

// Closing takes two steps, because the pinned pool is freed in between and needs a device's
// context. The first frees threads, streams and memory. Nothing may be in flight or held.
void fy_device_free_resources(ferry_device *device);
void fy_device_close(ferry_device *device);

#endif
