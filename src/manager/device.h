// The fields of managers and devices.
#ifndef FY_MANAGER_DEVICE_H
#define FY_MANAGER_DEVICE_H

#include "base/fork.h"
#include "base/registry.h"
#include "base/worker.h"
#include "ferry/manager.h"
#include "pinned/reservation.h"
#include "platform/driver.h"

// The alignment that the drivers give, and that XLA's kernels assume of every buffer.
#define FY_DEVICE_ALIGNMENT 256

struct ferry_manager {
  const fy_driver *driver;
  fy_pool *pinned; // The first node's pool, whose siblings are the other nodes'.
  struct fy_node *nodes;
  fy_blocking_lock nodes_lock; // Held while a device finds its node.
  size_t pinned_limit_bytes;
  atomic_size_t registered_bytes;
  bool msb_first;
  bool is_shared;
  int32_t device_count;
  _Atomic(ferry_device *) devices[];
};

// Feeds and calls keep state on a device, and the manager drains, trims and frees it through these
// hooks. Each function may be null.
typedef struct fy_device_hooks {
  void (*drain)(ferry_device *device); // Blocks until its work has ended.
  ferry_error *(*trim)(ferry_device *device);
  // How many of the device's references belong to things that `destroy` would free.
  size_t (*count_own_references)(ferry_device *device);
  void (*destroy)(ferry_device *device);
} fy_device_hooks;

enum {
  FY_CALL_HOOKS,
  FY_FEED_HOOKS,
  FY_HOOK_COUNT,
};

#define FY_TRAILS 8

// The fences of one stream that are in the backlog, oldest first.
typedef struct fy_trail {
  uint64_t stream_id;
  struct fy_fence *first;
  struct fy_fence *last;
  size_t additions;
  bool is_watched; // Whoever sets this may use the next two.
  struct fy_lane *watcher;
  fy_task task;
} fy_trail;

// backlog.h says what this is for. The device's mutex guards it.
typedef struct fy_backlog {
  fy_reclaimer reclaimer;
  atomic_uint_fast64_t added; // May be read with no lock.
  uint64_t flushed_until;     // The fences that were added before this are to be watched.
  int hurriers;               // How many requests are waiting for memory.
  fy_trail trails[FY_TRAILS];
} fy_backlog;

struct ferry_device {
  ferry_manager *manager;
  const fy_driver *driver;
  fy_context *context;
  fy_pool *memory;
  fy_pool *pinned;          // The manager's pinned memory that is nearest to the device.
  char label[24];           // Such as "cuda:0".
  atomic_size_t references; // From each thing that ferry_manager_destroy needs to be gone.
  _Atomic(const fy_device_hooks *) hooks[FY_HOOK_COUNT]; // Null until the state exists.
  _Atomic(struct fy_calls *) calls;
  fy_registry feed_names;
  atomic_bool is_adding_watcher;
  fy_signal watcher_added;

  fy_mutex mutex; // Guards the fields below. Only a worker's lock is taken under it.
  struct fy_lane *lanes;
  bool keeps_spare_watcher;
  fy_backlog backlog;
  struct fy_fence *idle_fences[2]; // Indexed by the fence's `sleeps`.
  struct fy_feed *feeds;
};

// Whether work given this stream is done by the calling thread, with no stream and no staging.
static inline bool fy_works_in_place(const ferry_device *device, const ferry_stream *stream) {
  return stream == NULL && device->driver->capabilities.cpu_addresses_memory;
}

// The pool flags for a program's thread, which may grow a pool only if growing never waits.
static inline unsigned fy_program_pool_flags(const ferry_device *device) {
  return device->driver->capabilities.allocates_without_wait ? FY_POOL_MAY_GROW : 0;
}

// Takes a block of the device's pinned pool. Only for the host's side: it can wait for the device.
static inline FERRY_CHECKED ferry_error *fy_pinned_acquire(const ferry_device *device, size_t bytes,
                                                           ferry_block **out_block) {
  return fy_pool_acquire(device->pinned, bytes, FY_POOL_MAY_GROW | FY_POOL_MAY_FALL_BACK,
                         out_block);
}

// A new reference to the manager's block that holds `address`, or null. This is how a copy in
// flight keeps memory that its owner has released.
ferry_block *fy_pinned_retain_at(ferry_manager *manager, const void *address);

// Blocks until all that anyone has queued on a GPU has run, or it has faulted and nothing will.
FERRY_CHECKED ferry_error *fy_device_await_all_work(ferry_device *device);

// A wait that also ends if the device faults.
static inline fy_wait fy_device_wait(const ferry_device *device, int64_t timeout_ns,
                                     ferry_cancel *cancel) {
  return (fy_wait){.timeout_ns = timeout_ns, .cancel = cancel, .fault = &device->context->fault};
}

#endif
