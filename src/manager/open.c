#include "manager/open.h"

#include <stdio.h>
#include <stdlib.h>

#include "manager/backlog.h"
#include "manager/nodes.h"

enum {
  DEVICE_SLAB_BYTES = 2 << 20,
  MAX_IDLE_SHARE = 8, // The cache is trimmed before it grows if 1/8 of the device is idle in it.
  MAX_HELD_SHARE = 16,
};

static ferry_error *allocate_slab(void *context, size_t bytes, void **out_data, void **out_token) {
  ferry_device *device = context;
  *out_token = NULL;
  return device->driver->device_allocate(device->context, bytes, out_data);
}

static void free_slab(void *context, void *data, size_t bytes, void *token) {
  (void)token;
  ferry_device *device = context;
  device->driver->device_free(device->context, data, bytes);
}

static ferry_error *await_users(void *device) {
  return fy_device_await_all_work(device);
}

static ferry_error *set_up_pools(ferry_device *device) {
  FY_TRY(fy_nodes_pool(device->manager, device->context->numa_node, &device->pinned));
  fy_pool_options options = {
      .name = "device memory",
      .source = {.context = device,
                 .allocate = allocate_slab,
                 .free = free_slab,
                 .await_users = device->driver->await_all_work ? await_users : NULL},
      .limit_bytes = INT64_MAX,
      .slab_bytes = DEVICE_SLAB_BYTES,
      .alignment = FY_DEVICE_ALIGNMENT,
      .max_idle_bytes = device->context->memory_bytes / MAX_IDLE_SHARE,
      .max_held_bytes = device->context->memory_bytes / MAX_HELD_SHARE,
  };
  return fy_pool_create(&options, &device->memory);
}

ferry_error *fy_device_open(ferry_manager *manager, int32_t ordinal, ferry_device **out_device) {
  ferry_device *device = calloc(1, sizeof *device);
  if (device == NULL) {
    return fy_out_of_memory();
  }
  device->manager = manager;
  device->driver = manager->driver;
  fy_backlog_init(device);
  (void)snprintf(device->label, sizeof device->label, "%s:%d",
                 ferry_platform_name(manager->driver->platform), ordinal);

  ferry_error *error = device->driver->open(device->driver, ordinal, &device->context);
  if (error == NULL && (error = set_up_pools(device)) != NULL) {
    device->driver->close(device->context);
  }
  if (error != NULL) {
    error = fy_error_wrap(error, "opening %s", device->label);
    free(device);
    return error;
  }
  *out_device = device;
  return NULL;
}

void fy_device_free_resources(ferry_device *device) {
  for (size_t i = 0; i < FY_HOOK_COUNT; i++) {
    const fy_device_hooks *hooks = atomic_load(&device->hooks[i]);
    if (hooks != NULL && hooks->destroy != NULL) {
      hooks->destroy(device);
    }
  }
  fy_fences_destroy(device);
  fy_lanes_destroy(device);
  fy_pool_destroy(device->memory);
}

void fy_device_close(ferry_device *device) {
  device->driver->close(device->context);
  free(device);
}
