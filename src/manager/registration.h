// Memory of the caller's that ferry has pinned, and how a transfer keeps it pinned.
//
// A driver's pinned ranges belong to the process, and any manager's transfers copy them directly.
// So each platform has one set of them, whichever managers registered them.
#ifndef FY_MANAGER_REGISTRATION_H
#define FY_MANAGER_REGISTRATION_H

#include "ferry/array.h"
#include "manager/device.h"

// The registered ranges that one transfer copies. Zeroed memory is an empty list.
typedef struct fy_registration_uses {
  struct fy_registered_range **ranges;
  size_t count;
} fy_registration_uses;

// Keeps the ranges that `views` point into pinned. Call it before fy_copies_directly. After a
// failure the list must still be ended.
FERRY_CHECKED ferry_error *fy_registration_uses_begin(fy_registration_uses *uses,
                                                      const ferry_device *device,
                                                      const ferry_view *views, size_t count);

// Call it once the copies have run. Never calls the driver.
void fy_registration_uses_end(fy_registration_uses *uses);

// Whether the range is pinned, and not about to be unregistered.
bool fy_copies_directly(const ferry_device *device, const void *data, size_t bytes);

#endif
