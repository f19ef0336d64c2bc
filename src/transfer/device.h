// The insides of managers and devices.
#ifndef FY_TRANSFER_DEVICE_H
#define FY_TRANSFER_DEVICE_H

#include "base/fork.h"
#include "ferry/manager.h"
#include "pinned/pool.h"
#include "platform/driver.h"

// What the drivers give, and what XLA's kernels assume of every buffer.
#define FY_DEVICE_ALIGNMENT 256

struct ferry_manager {
  const fy_driver *driver;
  fy_pool *pinned;
  size_t pinned_limit_bytes;
  bool msb_first;
  bool is_shared;
  _Atomic(ferry_device *) first_opened; // Pinning needs a context; any one will do.
  int32_t device_count;
  _Atomic(ferry_device *) devices[];
};

// What a later module keeps on a device, and the manager must see to.
typedef struct fy_tenant {
  void (*drain)(struct fy_tenant *tenant); // Blocks until its own work has ended.
  void (*trim)(struct fy_tenant *tenant);
  void (*destroy)(struct fy_tenant *tenant);
  atomic_size_t pinned_blocks; // Held from the manager's pool until it is trimmed or destroyed.
} fy_tenant;

struct ferry_device {
  ferry_manager *manager;
  const fy_driver *driver;
  fy_context *context;
  fy_pool *memory;
  char label[24];             // Such as "cuda:0".
  atomic_size_t holders;      // Buffers, streams, channels and feeds' rooms.
  _Atomic(fy_tenant *) calls; // Null until the first call needs it.

  fy_mutex mutex; // Guards the lists below. No other lock is taken under it.
  struct fy_lane *lanes;
  struct fy_fence *idle_fences[2]; // By whether they sleep.
  struct fy_feed *feeds;
};

FERRY_CHECKED ferry_error *fy_device_open(ferry_manager *manager, int32_t ordinal,
                                          ferry_device **out_device);

// No work may be in flight and nothing held. The memory goes first and the context last, because
// the manager's pinned pool needs a context in between.
void fy_device_empty(ferry_device *device);
void fy_device_close(ferry_device *device);

// A block of device memory, from the host's side: it can wait for the whole device.
FERRY_CHECKED ferry_error *fy_device_allocate(ferry_device *device, size_t bytes,
                                              ferry_block **out_block);

// Whether work given this stream is done by the calling thread, with no stream and no staging.
static inline bool fy_works_in_place(const ferry_device *device, const ferry_stream *stream) {
  return stream == NULL && device->driver->capabilities.cpu_addresses_memory;
}

#endif
