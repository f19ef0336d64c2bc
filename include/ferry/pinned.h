// Pinned host memory, which devices copy to and from directly: a manager's pool of it, and memory
// that the caller has registered.
#ifndef FERRY_PINNED_H
#define FERRY_PINNED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ferry/manager.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ferry_block ferry_block;

// A block of at least `bytes`, aligned to 64; above 4 KiB it is at most 12.5% larger. Growing the
// pool can wait for the whole device. When the pool is exhausted or pinning fails the block is
// ordinary memory, or with strict pinning the call fails with the cause.
FERRY_API FERRY_CHECKED ferry_error *ferry_pinned_acquire(ferry_manager *manager, size_t bytes,
                                                          ferry_block **out_block);

// The same, from the device's NUMA node. The call above uses that of the first device to be opened.
// At the limit either may give memory of another node.
FERRY_API FERRY_CHECKED ferry_error *ferry_pinned_acquire_near(ferry_device *device, size_t bytes,
                                                               ferry_block **out_block);

// Grows the pool until one block of `bytes` would need no driver call, which can wait for the whole
// device. Fails if that passes the limit or pinning fails. Where open devices are on several NUMA
// nodes it does the same on each further node, as far as the limit allows.
FERRY_API FERRY_CHECKED ferry_error *ferry_pinned_reserve(ferry_manager *manager, size_t bytes);

typedef struct ferry_pinned_stats {
  size_t struct_size;
  uint64_t limit_bytes;
  uint64_t reserved_bytes;      // Pinned now, in use or idle.
  uint64_t peak_reserved_bytes; // The most that has been pinned at once.
  uint64_t in_use_bytes;        // Held by callers, feeds and copies in flight.
  uint64_t peak_in_use_bytes;
  uint64_t acquisitions;
  uint64_t fallbacks;          // Acquisitions that got unpinned memory.
  uint64_t driver_allocations; // Slabs pinned so far.
  uint64_t pinning_ns;         // The time spent pinning them.
  uint64_t registered_bytes;   // The caller's own memory. It is not part of the pool or its limit.
} ferry_pinned_stats;

// Set `struct_size` first. Does not block.
FERRY_API FERRY_CHECKED ferry_error *ferry_pinned_get_stats(ferry_manager *manager,
                                                            ferry_pinned_stats *out_stats);

// The memory lives as long as the block, and all of its size may be used.
FERRY_API void *ferry_block_data(const ferry_block *block);
FERRY_API size_t ferry_block_size(const ferry_block *block);
FERRY_API bool ferry_block_is_pinned(const ferry_block *block);

// As ferry_buffer_mark_exported, for a block that other libraries copy asynchronously on any of the
// manager's open devices. It does nothing for a block that is not pinned. Never calls the driver.
// Accepts null.
FERRY_API void ferry_block_mark_exported(ferry_block *block);

// Safe while the block is lent to an asynchronous transfer or an infeed of the same manager: it
// returns to the pool once that use has ended. Any other use must have ended, or on an exported
// block have been queued. Never calls the driver. Accepts null.
FERRY_API void ferry_block_release(ferry_block *block);

typedef struct ferry_registration ferry_registration;

// Pins memory that the caller has, for every device of this one's platform. It may have any
// alignment, and must stay mapped until it is unregistered. Can wait for the whole device. The host
// platform locks it only if `ulimit -l` allows, and copies it directly either way.
//
// A range inside a registered one shares that registration, which lasts until both are
// unregistered. Memory that something else has pinned is left as it is. Any other overlap is
// FERRY_ALREADY_EXISTS. A driver may refuse a read-only mapping. After a failure the memory can
// still be staged.
FERRY_API FERRY_CHECKED ferry_error *ferry_pinned_register(ferry_device *device, const void *data,
                                                           size_t bytes,
                                                           ferry_registration **out_registration);

// Unpins the memory. On a GPU it first waits for the transfers that began while the memory was
// registered, and can wait for the whole device. Any other device work on it must have ended.
// Accepts null. Both calls are refused in a completion or a deferred callback, and this one fails
// in no other way.
FERRY_API FERRY_CHECKED ferry_error *ferry_pinned_unregister(ferry_registration *registration);

#ifdef __cplusplus
}
#endif

#endif
