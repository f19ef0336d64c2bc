#include "xla/ffi/devices.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "ferry/xla.h"

// A binding never changes: binding the ordinal again makes a new one. Its entry has one use for as
// long as it has the name.
typedef struct device_binding {
  fy_entry entry;
  ferry_device *device;
  int64_t id;
  struct device_binding *next;
} device_binding;

static fy_registry bindings;
static fy_mutex rebinding; // It ensures that only one thread ends the use of a replaced binding.
static device_binding *listed; // Those that have their names, under `rebinding`.

static fy_name name_of(ferry_platform platform, int32_t xla_ordinal) {
  return (fy_name){.kind = (int64_t)platform << 32 | (uint32_t)xla_ordinal, .text = ""};
}

static void destroy(fy_entry *entry) {
  free(FY_CONTAINER_OF(entry, device_binding, entry));
}

static ferry_error *add_binding(fy_name name, ferry_device *device, int64_t id) {
  device_binding *binding = malloc(sizeof *binding);
  if (binding == NULL) {
    return fy_out_of_memory();
  }
  *binding = (device_binding){
      {.name = name, .destroy = destroy, .uses = 1, .references = 1}, device, id, listed};
  ferry_error *error = fy_registry_replace(&bindings, &binding->entry);
  if (error != NULL) {
    free(binding);
    return error;
  }
  listed = binding;
  return NULL;
}

static void remove_binding(fy_entry *entry) {
  device_binding **link = &listed;
  while (&(*link)->entry != entry) {
    link = &(*link)->next;
  }
  *link = (*link)->next;
  fy_registry_remove(&bindings, entry);
  fy_entry_end_use(entry);
}

// Replaces or removes a binding. Removing, with a null `device`, cannot fail, because the caller
// may be about to destroy the device.
static ferry_error *rebind(fy_name name, ferry_device *device, int64_t id) {
  fy_link earlier = {0};
  fy_lock(&rebinding);
  fy_link_peek(&earlier, &bindings, name);
  ferry_error *error = device ? add_binding(name, device, id) : NULL;
  if (error == NULL && earlier.entry != NULL) {
    remove_binding(earlier.entry);
  }
  fy_unlock(&rebinding);
  fy_entry_release(earlier.entry);
  return error;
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
  return rebind(name_of(platform, xla_ordinal), device, id);
}

bool fy_devices_get_bound(size_t index, fy_bound_device *out_bound) {
  fy_lock(&rebinding);
  const device_binding *binding = listed;
  for (; binding != NULL && index > 0; index--) {
    binding = binding->next;
  }
  if (binding != NULL) {
    ferry_platform platform = (ferry_platform)(binding->entry.name.kind >> 32);
    *out_bound = (fy_bound_device){binding->device, platform, binding->id};
  }
  fy_unlock(&rebinding);
  return binding != NULL;
}

static ferry_error *find_shared_host_device(int32_t xla_ordinal, ferry_device **out_device) {
  ferry_manager *manager;
  FY_TRY(ferry_manager_get(FERRY_PLATFORM_HOST, &manager));
  ferry_error *error = ferry_manager_device(manager, xla_ordinal, out_device);
  return error ? fy_error_wrap(error,
                               "XLA's ordinal %d needs ferry_xla_bind_device, or a PJRT client "
                               "whose manager has a greater host_device_count",
                               xla_ordinal)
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

// A refusal is dropped. If the stream is another device's, the caller finds that out and says whose
// it is. Any other cause recurs in the target's own calls, which name the feed or the function.
static bool try_entering(ferry_device *device, ferry_stream *stream) {
  ferry_error *refusal = ferry_stream_enter(device, stream);
  bool has_entered = refusal == NULL;
  ferry_error_destroy(refusal);
  return has_entered;
}

static ferry_error *enter_shared_gpu(fy_binding_cache *cache, fy_call *call) {
  call->has_entered = cache->shared_device && try_entering(cache->shared_device, call->stream);
  if (!call->has_entered) {
    FY_TRY(find_shared_gpu(call->platform, call->stream, &cache->shared_device));
    call->has_entered = try_entering(cache->shared_device, call->stream);
  }
  return NULL;
}

ferry_error *fy_devices_enter(fy_binding_cache *cache, fy_call *call) {
  int32_t xla_ordinal = call->run.xla_ordinal;
  bool is_gpu = call->platform != FERRY_PLATFORM_HOST;
  fy_entry *entry = fy_link_peek(&cache->binding, &bindings, name_of(call->platform, xla_ordinal));
  if (entry != NULL) {
    const device_binding *binding = FY_CONTAINER_OF(entry, device_binding, entry);
    call->device = binding->device;
    call->device_id = binding->id;
    call->has_entered = is_gpu && try_entering(call->device, call->stream);
    return is_gpu && !call->has_entered ? check_stream(call->device, xla_ordinal, call->stream)
                                        : NULL;
  }
  call->device_id = xla_ordinal;
  if (is_gpu) {
    FY_TRY(enter_shared_gpu(cache, call));
  } else if (cache->shared_device == NULL) {
    FY_TRY(find_shared_host_device(xla_ordinal, &cache->shared_device));
  }
  call->device = cache->shared_device;
  return NULL;
}

void fy_binding_cache_free(fy_binding_cache *cache) {
  fy_entry_release(cache->binding.entry);
}
