// The host platform, made to stage its transfers as a GPU does, over a link that takes no time.
// What is left to time is ferry's own copy between the caller's memory and pinned memory.
#ifndef FERRY_BENCH_FREE_LINK_H
#define FERRY_BENCH_FREE_LINK_H

#include "ferry/manager.h"

// Call it before the manager has opened a device.
void free_link_install(ferry_manager *manager);

// Whether the link moves the bytes, as it must for a run that is checked. At first it does not.
void free_link_carry(bool is_wanted);

#endif
