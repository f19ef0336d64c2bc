#include "xla/ffi/devices.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/mutex.h"
#include "ferry/xla.h"

typedef struct binding {
  ferry_platform platform;
  int32_t xla_ordinal;
  ferry_device *device;
  int64_t id;
} binding;

static fy_mutex mutex;
static void *bindings;
static _Atomic uint64_t generation = 1;

static int compare(const void *left, const void *right) {
  const binding *a = left;
  const binding *b = right;
  if (a->platform != b->platform) {
    return a->platform < b->platform ? -1 : 1;
  }
  return (a->xla_ordinal > b->xla_ordinal) - (a->xla_ordinal < b->xla_ordinal);
}

// Removing a binding cannot fail, because its device may be about to go. False when memory runs
// out.
static bool store(const binding *wanted) {
  binding **node = tfind(wanted, &bindings, compare);
  if (node == NULL && wanted->device != NULL) {
    binding *added = malloc(sizeof *added);
    node = added ? tsearch(memcpy(added, wanted, sizeof *added), &bindings, compare) : NULL;
    if (node == NULL) {
      free(added);
      return false;
    }
  }
  if (node != NULL) {
    **node = *wanted;
    atomic_fetch_add(&generation, 1);
  }
  return true;
}

ferry_error *ferry_xla_bind_device(ferry_platform platform, int32_t xla_ordinal,
                                   ferry_device *device, int64_t id) {
  if (ferry_platform_name(platform) == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s: %d is not a platform", __func__, (int)platform);
  }
  ferry_platform actual = device ? ferry_manager_platform(ferry_device_manager(device)) : platform;
  if (actual != platform) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s: the device belongs to %s, not to %s", __func__,
                    ferry_platform_name(actual), ferry_platform_name(platform));
  }
  fy_lock(&mutex);
  bool is_stored = store(&(binding){platform, xla_ordinal, device, device ? id : xla_ordinal});
  fy_unlock(&mutex);
  return is_stored ? NULL : fy_out_of_memory();
}

static void refresh(fy_binding_cache *cache, ferry_platform platform, int32_t xla_ordinal) {
  binding unbound = {.platform = platform, .xla_ordinal = xla_ordinal, .id = xla_ordinal};
  fy_lock(&mutex);
  binding **node = tfind(&unbound, &bindings, compare);
  const binding *found = node ? *node : &unbound;
  *cache = (fy_binding_cache){atomic_load(&generation), found->device, found->id};
  fy_unlock(&mutex);
}

static ferry_error *find_shared_host_device(int32_t xla_ordinal, ferry_device **out_device) {
  ferry_manager *manager;
  FY_TRY(ferry_manager_get(FERRY_PLATFORM_HOST, &manager));
  ferry_error *error = ferry_manager_device(manager, xla_ordinal, out_device);
  return error ? fy_error_wrap(error, "XLA's ordinal %d needs ferry_xla_bind_device", xla_ordinal)
               : NULL;
}

static ferry_error *find_shared_gpu(ferry_platform platform, ferry_stream *stream,
                                    ferry_device **out_device) {
  ferry_manager *manager;
  int32_t ordinal;
  FY_TRY(ferry_manager_get(platform, &manager));
  FY_TRY(ferry_stream_device_ordinal(manager, stream, &ordinal));
  return ferry_manager_device(manager, ordinal, out_device);
}

static ferry_error *check_stream(ferry_device *bound, int32_t xla_ordinal, ferry_stream *stream) {
  int32_t ordinal;
  FY_TRY(ferry_stream_device_ordinal(ferry_device_manager(bound), stream, &ordinal));
  if (ordinal != ferry_device_ordinal(bound)) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "XLA's ordinal %d is bound to the driver's device %d, but its stream belongs "
                    "to the driver's device %d",
                    xla_ordinal, ferry_device_ordinal(bound), ordinal);
  }
  return NULL;
}

ferry_error *fy_devices_locate(fy_binding_cache *cache, ferry_platform platform,
                               int32_t xla_ordinal, ferry_stream *stream, ferry_device **out_device,
                               int64_t *out_id) {
  if (cache->generation != atomic_load(&generation)) {
    refresh(cache, platform, xla_ordinal);
  }
  *out_id = cache->id;
  if (platform == FERRY_PLATFORM_HOST) {
    if (cache->device == NULL) {
      FY_TRY(find_shared_host_device(xla_ordinal, &cache->device));
    }
  } else if (cache->device == NULL) {
    return find_shared_gpu(platform, stream, out_device);
  } else {
    FY_TRY(check_stream(cache->device, xla_ordinal, stream));
  }
  *out_device = cache->device;
  return NULL;
}
