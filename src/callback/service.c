#include "callback/service.h"

#include <stdlib.h>

#include "base/numbers.h"

// Read in this order, the counts cannot miss a deferred call that another one makes.
static bool is_idle(void *context) {
  fy_service *service = context;
  uint64_t finished = atomic_load(&service->finished);
  return finished == atomic_load(&service->posted);
}

static void drain(fy_tenant *tenant) {
  fy_service *service = (fy_service *)tenant;
  fy_signal_await(&service->call_finished, is_idle, service);
}

static void trim_room(fy_call_room *room) {
  fy_blocking_lock_acquire(&room->resizing);
  atomic_store(&room->reserved_bytes, 0);
  fy_pool_trim(room->pool);
  fy_blocking_lock_release(&room->resizing);
}

static void trim(fy_tenant *tenant) {
  fy_service *service = (fy_service *)tenant;
  trim_room(&service->pinned);
  trim_room(&service->on_device);
}

static void destroy(fy_tenant *tenant) {
  fy_service *service = (fy_service *)tenant;
  fy_worker_destroy(atomic_load(&service->worker));
  fy_pool_destroy(service->pinned.pool);
  fy_pool_destroy(service->on_device.pool);
  ferry_error_destroy(atomic_load(&service->failure));
  free(service);
}

static ferry_error *create_room(fy_service *service, fy_call_room *room, size_t limit_bytes,
                                fy_pool_options options) {
  room->limit_bytes = limit_bytes & ~(options.alignment - 1);
  options.slab_bytes = FY_MIN_CALL_ROOM_BYTES;
  // Where only reserving grows the pool, a larger slab must fit beside the one that it replaces.
  options.limit_bytes =
      service->device->driver->capabilities.cpu_addresses_memory ? room->limit_bytes : INT64_MAX;
  return fy_pool_create(&options, &room->pool);
}

// Calls must not take all of either kind of memory.
static ferry_error *create_rooms(fy_service *service) {
  const ferry_device *device = service->device;
  FY_TRY(create_room(service, &service->pinned, device->manager->pinned_limit_bytes / 2,
                     (fy_pool_options){.name = "the pinned room for calls",
                                       .source = fy_sublet_pinned_slabs(&service->sublet),
                                       .alignment = FY_CACHE_LINE,
                                       .poisons_idle = true}));
  return create_room(service, &service->on_device, device->context->memory_bytes / 2,
                     (fy_pool_options){.name = "the device room for calls",
                                       .source = fy_sublet_device_slabs(&service->sublet),
                                       .alignment = FY_DEVICE_ALIGNMENT});
}

fy_service *fy_service_of(ferry_device *device) {
  fy_service *service = fy_service_find(device);
  if (service != NULL || (service = calloc(1, sizeof *service)) == NULL) {
    return service;
  }
  service->tenant = (fy_tenant){.drain = drain, .trim = trim, .destroy = destroy};
  service->device = device;
  service->sublet = (fy_sublet){device, &service->tenant.pinned_blocks};
  ferry_error *error = create_rooms(service);
  fy_tenant *rival = NULL;
  if (error == NULL && atomic_compare_exchange_strong(&device->calls, &rival, &service->tenant)) {
    return service;
  }
  ferry_error_destroy(error);
  destroy(&service->tenant);
  return (fy_service *)rival;
}
