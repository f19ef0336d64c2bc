// Platforms, their transfer managers, and devices.
//
// Managers do not survive fork(): once a process has had one, its children get
// FERRY_FAILED_PRECONDITION from every call that needs one, and releasing does nothing there.
#ifndef FERRY_MANAGER_H
#define FERRY_MANAGER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ferry/error.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ferry_platform {
  FERRY_PLATFORM_HOST = 1,
  FERRY_PLATFORM_CUDA = 2,
  FERRY_PLATFORM_ROCM = 3,
} ferry_platform;

// "host", "cuda" or "rocm". Null for a number that is no platform.
FERRY_API const char *ferry_platform_name(ferry_platform platform);

// The size of a device pointer, and so of an entry in a tuple's index table. Needs no driver. Zero
// for a number that is no platform.
FERRY_API int32_t ferry_platform_pointer_bytes(ferry_platform platform);

// Where the first of the elements that share a byte sits.
typedef enum ferry_subbyte_order {
  FERRY_SUBBYTE_LSB = 0, // In the low bits, as in current XLA.
  FERRY_SUBBYTE_MSB = 1, // In the high bits, as in TensorFlow 2.19.
} ferry_subbyte_order;

typedef struct ferry_manager_options {
  size_t struct_size;
  uint64_t pinned_limit_bytes; // The pinned pool's cap. Default: a quarter of physical memory.
  uint32_t strict_pinning;     // Nonzero: fail where the pool would fall back to unpinned memory.
  uint32_t subbyte_order;      // A ferry_subbyte_order.
  uint64_t host_device_count;  // How many devices the host platform shows. Default: 1.
} ferry_manager_options;

// A platform's pinned pool and devices.
typedef struct ferry_manager ferry_manager;

// The platform's shared manager, made on first use and kept until the process ends. The first call
// loads the driver, which blocks. FERRY_UNAVAILABLE says whether the driver or the device is
// missing.
FERRY_API FERRY_CHECKED ferry_error *ferry_manager_get(ferry_platform platform,
                                                       ferry_manager **out_manager);

// A manager of the caller's own. `options` may be null. Blocks and fails as ferry_manager_get does.
FERRY_API FERRY_CHECKED ferry_error *ferry_manager_create(ferry_platform platform,
                                                          const ferry_manager_options *options,
                                                          ferry_manager **out_manager);

// Waits for work in flight, then frees all driver memory, which can wait for the whole device. No
// other thread may be using the manager. Refused, with the manager intact, while a buffer, block,
// registration, stream, feed, message, set of channels, ferry_call_reservation or PJRT client of it
// is held, inside a completion, and for a shared manager. Accepts null.
FERRY_API FERRY_CHECKED ferry_error *ferry_manager_destroy(ferry_manager *manager);

// Gives idle pinned and device memory back to the driver, which can wait for the whole device. That
// includes what ferry_calls_reserve set aside, but not what a feed or a ferry_call_reservation has.
FERRY_API FERRY_CHECKED ferry_error *ferry_manager_trim(ferry_manager *manager);

FERRY_API ferry_platform ferry_manager_platform(const ferry_manager *manager);
FERRY_API int32_t ferry_manager_device_count(const ferry_manager *manager);

// Such as "13.0". Lives as long as the process.
FERRY_API const char *ferry_manager_driver_version(const ferry_manager *manager);

// One device of one manager, which owns it.
typedef struct ferry_device ferry_device;

// Opens the device on first use, which may block. The manager keeps it. `ordinal` is the driver's
// number; one that it lacks gives FERRY_NOT_FOUND.
FERRY_API FERRY_CHECKED ferry_error *ferry_manager_device(ferry_manager *manager, int32_t ordinal,
                                                          ferry_device **out_device);

FERRY_API ferry_manager *ferry_device_manager(const ferry_device *device);
FERRY_API int32_t ferry_device_ordinal(const ferry_device *device);

// The model's name, which lives as long as the device, and its memory.
FERRY_API const char *ferry_device_name(const ferry_device *device);
FERRY_API uint64_t ferry_device_memory_bytes(const ferry_device *device);

// Such as "0000:3b:00.0", as in sysfs, or empty if it has none. Lives as long as the device.
FERRY_API const char *ferry_device_pci_address(const ferry_device *device);

// The NUMA node that the device is attached to, or -1 if the system does not say.
FERRY_API int32_t ferry_device_numa_node(const ferry_device *device);

// Drops what is queued in every feed of the device and counts it as dropped. The feeds stay open,
// and the driver's context is left alone. Does not block.
FERRY_API FERRY_CHECKED ferry_error *ferry_device_reset(ferry_device *device);

#ifdef __cplusplus
}
#endif

#endif
