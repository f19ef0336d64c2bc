// Slabs for a pool that lives inside a manager's memory, such as a feed's room.
#ifndef FY_TRANSFER_SUBLET_H
#define FY_TRANSFER_SUBLET_H

#include "transfer/device.h"

// Must outlive the pools that take slabs through it.
typedef struct fy_sublet {
  ferry_device *device;
  atomic_size_t *pinned_blocks; // Counts those that are held from the manager's pool.
} fy_sublet;

fy_slab_source fy_sublet_pinned_slabs(fy_sublet *sublet);
fy_slab_source fy_sublet_device_slabs(fy_sublet *sublet);

#endif
