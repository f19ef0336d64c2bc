#include "transfer/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "transfer/feed.h"
#include "transfer/route.h"

enum {
  DEVICE_SLAB_BYTES = 2 << 20,
  MAX_IDLE_SHARE = 8, // The cache is trimmed before it grows once it idles on 1/8 of the device.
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

ferry_error *fy_device_open(ferry_manager *manager, int32_t ordinal, ferry_device **out_device) {
  ferry_device *device = calloc(1, sizeof *device);
  if (device == NULL) {
    return fy_out_of_memory();
  }
  device->manager = manager;
  device->driver = manager->driver;
  (void)snprintf(device->label, sizeof device->label, "%s:%d",
                 ferry_platform_name(manager->driver->platform), ordinal);

  fy_pool_options options = {
      .name = "device memory",
      .source = {.context = device, .allocate = allocate_slab, .free = free_slab},
      .limit_bytes = INT64_MAX,
      .slab_bytes = DEVICE_SLAB_BYTES,
      .alignment = FY_DEVICE_ALIGNMENT,
  };
  ferry_error *error = fy_pool_create(&options, &device->memory);
  if (error == NULL) {
    error = device->driver->open(device->driver, ordinal, &device->context);
  }
  if (error != NULL) {
    error = fy_error_wrap(error, "opening %s", device->label);
    fy_pool_destroy(device->memory);
    free(device);
    return error;
  }
  *out_device = device;
  return NULL;
}

void fy_device_empty(ferry_device *device) {
  fy_tenant *calls = atomic_load(&device->calls);
  if (calls != NULL) {
    calls->destroy(calls);
  }
  fy_feeds_release_defaults(device);
  fy_lanes_destroy(device);
  fy_pool_destroy(device->memory);
}

void fy_device_close(ferry_device *device) {
  device->driver->close(device->context);
  free(device);
}

ferry_error *fy_device_allocate(ferry_device *device, size_t bytes, ferry_block **out_block) {
  *out_block = fy_pool_try_acquire(device->memory, bytes);
  if (*out_block != NULL) {
    return NULL;
  }
  ferry_pinned_stats stats;
  fy_pool_get_stats(device->memory, &stats);
  size_t idle_bytes = stats.reserved_bytes - stats.in_use_bytes;
  if (idle_bytes < device->context->memory_bytes / MAX_IDLE_SHARE) {
    ferry_error *error = fy_pool_acquire(device->memory, bytes, FY_POOL_MAY_GROW, out_block);
    if (ferry_error_code(error) != FERRY_RESOURCE_EXHAUSTED || idle_bytes == 0) {
      return error;
    }
    ferry_error_destroy(error);
  }
  fy_pool_trim(device->memory);
  return fy_pool_acquire(device->memory, bytes, FY_POOL_MAY_GROW, out_block);
}

ferry_manager *ferry_device_manager(const ferry_device *device) {
  return device->manager;
}

int32_t ferry_device_ordinal(const ferry_device *device) {
  return device->context->ordinal;
}

const char *ferry_device_name(const ferry_device *device) {
  return device->context->name;
}

uint64_t ferry_device_memory_bytes(const ferry_device *device) {
  return device->context->memory_bytes;
}

ferry_error *ferry_device_reset(ferry_device *device) {
  FY_REQUIRE(device);
  FY_TRY(fy_fork_check());
  fy_feeds_clear(device);
  return NULL;
}
