// The pinned and device blocks that one call takes from its device's reservations.
#ifndef FY_CALLBACK_SCRATCH_H
#define FY_CALLBACK_SCRATCH_H

#include "ferry/device_call.h"
#include "manager/fence.h"

// A list of blocks. Null is an empty one.
typedef struct fy_scratch fy_scratch;

// Adds a block to `*list`. On a GPU it never asks the driver for memory.
FERRY_CHECKED ferry_error *fy_scratch_acquire(ferry_device *device, ferry_scratch_kind kind,
                                              size_t bytes, fy_wait *wait, fy_scratch **list,
                                              void **out_data);

// Releases the blocks at once. Nothing may be using them.
void fy_scratch_release(fy_scratch *list);

// Says that the blocks will be released without the caller's help, so that calls may wait for them.
void fy_scratch_set_in_flight(fy_scratch *list);

// Takes the lease and the blocks, and releases both once the lease's work has run. It waits for the
// work only if the lease has no borrowed stream.
FERRY_CHECKED ferry_error *fy_scratch_release_behind(fy_scratch *list, fy_stream_lease *lease);

#endif
