#include "manager/nodes.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/numa.h"
#include "base/numbers.h"

enum {
  PINNED_SLAB_BYTES = 4 << 20,
  MAX_HELD_SHARE = 4,
  UNCLAIMED = -2,
};

typedef struct fy_node {
  _Atomic(struct fy_node *) next;
  ferry_manager *manager;
  fy_pool *pool;
  int32_t number; // UNCLAIMED until a device is opened. The manager's lock for nodes guards it.
} fy_node;

// Pinning needs a context, and HIP takes memory from the node of that context's device.
static ferry_error *find_device(const fy_node *node, ferry_device **out_device) {
  ferry_manager *manager = node->manager;
  for (int32_t ordinal = 0; ordinal < manager->device_count; ordinal++) {
    ferry_device *device = atomic_load(&manager->devices[ordinal]);
    if (device != NULL && device->pinned == node->pool) {
      *out_device = device;
      return NULL;
    }
  }
  return ferry_manager_device(manager, 0, out_device);
}

static ferry_error *pin_slab(void *context, size_t bytes, void **out_data, void **out_token) {
  ferry_device *device;
  FY_TRY(find_device(context, &device));
  *out_token = device->context;
  fy_numa_scope scope = fy_numa_prefer(device->context->numa_node);
  ferry_error *error = device->driver->pinned_allocate(device->context, bytes, out_data);
  fy_numa_restore(scope);
  return error;
}

static void unpin_slab(void *context, void *data, size_t bytes, void *token) {
  const fy_node *node = context;
  node->manager->driver->pinned_free(token, data, bytes);
}

// Any device can reach pinned memory.
static ferry_error *await_users(void *context) {
  ferry_manager *manager = ((const fy_node *)context)->manager;
  for (int32_t ordinal = 0; ordinal < manager->device_count; ordinal++) {
    ferry_device *device = atomic_load(&manager->devices[ordinal]);
    FY_TRY(device ? fy_device_await_all_work(device) : NULL);
  }
  return NULL;
}

// Null when memory runs out.
static fy_node *create_node(ferry_manager *manager, int32_t number) {
  fy_node *node = calloc(1, sizeof *node);
  if (node != NULL) {
    node->manager = manager;
    node->number = number;
  }
  return node;
}

ferry_error *fy_nodes_create(ferry_manager *manager, const ferry_manager_options *options) {
  size_t physical_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
  manager->pinned_limit_bytes =
      options->pinned_limit_bytes ? options->pinned_limit_bytes : physical_bytes / 4;

  // With no DMA engine, unpinned memory is no slower, so there is nothing to warn of.
  fy_fallback fallback =
      manager->driver->capabilities.copies_unpinned_memory ? FY_FALLBACK_SILENT : FY_FALLBACK_WARN;
  fy_node *node = create_node(manager, UNCLAIMED);
  fy_pool_options pool = {
      .name = "pinned memory",
      .source = {.context = node,
                 .allocate = pin_slab,
                 .free = unpin_slab,
                 .await_users = manager->driver->await_all_work ? await_users : NULL},
      .limit_bytes = manager->pinned_limit_bytes,
      .slab_bytes = PINNED_SLAB_BYTES,
      .alignment = FY_CACHE_LINE,
      .fallback = options->strict_pinning ? FY_FALLBACK_NONE : fallback,
      .max_held_bytes = manager->pinned_limit_bytes / MAX_HELD_SHARE,
      .poisons_idle = true,
  };
  ferry_error *error = node ? fy_pool_create(&pool, &node->pool) : fy_out_of_memory();
  if (error != NULL) {
    free(node);
    return error;
  }
  manager->nodes = node;
  manager->pinned = node->pool;
  return NULL;
}

void fy_nodes_destroy(ferry_manager *manager) {
  fy_pool_destroy(manager->pinned);
  while (manager->nodes != NULL) {
    fy_node *node = manager->nodes;
    manager->nodes = node->next;
    free(node);
  }
}

static ferry_error *find_or_add(ferry_manager *manager, int32_t number, fy_pool **out_pool) {
  fy_node *first = manager->nodes;
  if (first->number == UNCLAIMED) {
    first->number = number;
  }
  for (const fy_node *node = first; node != NULL; node = node->next) {
    if (node->number == number) {
      *out_pool = node->pool;
      return NULL;
    }
  }
  fy_node *added = create_node(manager, number);
  ferry_error *error =
      added ? fy_pool_create_sibling(first->pool, added, &added->pool) : fy_out_of_memory();
  if (error != NULL) {
    free(added);
    return error;
  }
  added->next = first->next;
  first->next = added;
  *out_pool = added->pool;
  return NULL;
}

ferry_error *fy_nodes_pool(ferry_manager *manager, int32_t numa_node, fy_pool **out_pool) {
  fy_blocking_lock_acquire(&manager->nodes_lock);
  ferry_error *error = find_or_add(manager, numa_node, out_pool);
  fy_blocking_lock_release(&manager->nodes_lock);
  return error;
}

ferry_error *fy_nodes_reserve(ferry_manager *manager, size_t bytes) {
  FY_TRY(fy_pool_reserve(manager->pinned, bytes));
  for (const fy_node *node = manager->nodes->next; node != NULL; node = node->next) {
    // Otherwise this node would free what has just been reserved on another.
    ferry_pinned_stats stats;
    fy_pool_get_stats(node->pool, &stats);
    if (stats.reserved_bytes + fy_pool_block_bytes(node->pool, bytes) <= stats.limit_bytes) {
      FY_TRY(fy_pool_reserve(node->pool, bytes));
    }
  }
  return NULL;
}
