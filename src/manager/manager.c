// Creating, sharing, trimming and destroying managers.
#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "base/worker.h"
#include "manager/backlog.h"
#include "manager/nodes.h"
#include "manager/open.h"

enum {
  MAX_HOST_DEVICES = 1 << 16,
};

static ferry_error *check_platform(ferry_platform platform) {
  if (ferry_platform_name(platform) == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "%d is not a platform; the IDs are 1 (host), 2 (cuda) and 3 (rocm)", platform);
  }
  return fy_fork_check();
}

static ferry_error *check_options(const ferry_manager_options *options) {
  if (options->subbyte_order > FERRY_SUBBYTE_MSB) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "subbyte_order is %" PRIu32 "; it must be 0 (lsb) or 1 (msb)",
                    options->subbyte_order);
  }
  if (options->host_device_count > MAX_HOST_DEVICES) {
    return fy_error(FERRY_INVALID_ARGUMENT, "host_device_count is %" PRIu64 "; the limit is %d",
                    options->host_device_count, MAX_HOST_DEVICES);
  }
  return NULL;
}

ferry_error *ferry_manager_create(ferry_platform platform, const ferry_manager_options *options,
                                  ferry_manager **out_manager) {
  FY_REQUIRE(out_manager);
  FY_TRY(check_platform(platform));
  ferry_manager_options known;
  FY_TRY(fy_sized_read("ferry_manager_options", &known, sizeof known, options));
  FY_TRY(check_options(&known));

  fy_fork_watch();
  const fy_driver *driver;
  FY_TRY(fy_driver_load(platform, &driver));
  size_t device_count = platform == FERRY_PLATFORM_HOST ? fy_max(known.host_device_count, 1)
                                                        : (size_t)driver->device_count;
  ferry_manager *manager = calloc(1, sizeof *manager + device_count * sizeof manager->devices[0]);
  if (manager == NULL) {
    return fy_out_of_memory();
  }
  manager->driver = driver;
  manager->device_count = (int32_t)device_count;
  manager->msb_first = known.subbyte_order == FERRY_SUBBYTE_MSB;
  ferry_error *error = fy_nodes_create(manager, &known);
  if (error != NULL) {
    free(manager);
    return error;
  }
  *out_manager = manager;
  return NULL;
}

static void for_each_open_device(ferry_manager *manager, void (*visit)(ferry_device *device)) {
  for (int32_t ordinal = 0; ordinal < manager->device_count; ordinal++) {
    ferry_device *device = atomic_load(&manager->devices[ordinal]);
    if (device != NULL) {
      visit(device);
    }
  }
}

// Visits every open device even after a failure, and gives the first error.
static ferry_error *try_each_open_device(ferry_manager *manager,
                                         ferry_error *(*visit)(ferry_device *device)) {
  ferry_error *error = NULL;
  for (int32_t ordinal = 0; ordinal < manager->device_count; ordinal++) {
    ferry_device *device = atomic_load(&manager->devices[ordinal]);
    error = fy_error_first(error, device ? visit(device) : NULL);
  }
  return error;
}

static void destroy(ferry_manager *manager) {
  for_each_open_device(manager, fy_device_free_resources);
  fy_nodes_destroy(manager);
  for_each_open_device(manager, fy_device_close);
  free(manager);
}

// Racing threads each make a manager and all but one discard theirs, so that loading a driver
// happens under no lock. Devices are opened the same way.
ferry_error *ferry_manager_get(ferry_platform platform, ferry_manager **out_manager) {
  static _Atomic(ferry_manager *) shared[FERRY_PLATFORM_ROCM + 1];
  FY_REQUIRE(out_manager);
  FY_TRY(check_platform(platform));
  ferry_manager *manager = atomic_load(&shared[platform]);
  if (manager == NULL) {
    ferry_manager *made;
    FY_TRY(ferry_manager_create(platform, NULL, &made));
    made->is_shared = true;
    if (atomic_compare_exchange_strong(&shared[platform], &manager, made)) {
      manager = made;
    } else {
      destroy(made);
    }
  }
  *out_manager = manager;
  return NULL;
}

ferry_error *ferry_manager_device(ferry_manager *manager, int32_t ordinal,
                                  ferry_device **out_device) {
  FY_REQUIRE(manager);
  FY_REQUIRE(out_device);
  FY_TRY(fy_fork_check());
  if (ordinal < 0 || ordinal >= manager->device_count) {
    return fy_error(FERRY_NOT_FOUND, "there is no %s device %d; the devices are 0 to %d",
                    ferry_platform_name(manager->driver->platform), ordinal,
                    manager->device_count - 1);
  }
  ferry_device *device = atomic_load(&manager->devices[ordinal]);
  if (device == NULL) {
    ferry_device *opened;
    FY_TRY(fy_device_open(manager, ordinal, &opened));
    if (atomic_compare_exchange_strong(&manager->devices[ordinal], &device, opened)) {
      device = opened;
    } else {
      fy_device_free_resources(opened);
      fy_device_close(opened);
    }
  }
  *out_device = device;
  return NULL;
}

// The device's hooks of one kind, which are all null if it has none.
static fy_device_hooks hooks_of(ferry_device *device, size_t kind) {
  const fy_device_hooks *hooks = atomic_load(&device->hooks[kind]);
  return hooks ? *hooks : (fy_device_hooks){0};
}

static ferry_error *check_device_is_unused(ferry_device *device) {
  size_t references = atomic_load(&device->references);
  for (size_t kind = 0; kind < FY_HOOK_COUNT; kind++) {
    fy_device_hooks hooks = hooks_of(device, kind);
    references -= hooks.count_own_references ? hooks.count_own_references(device) : 0;
  }
  if (references > 0) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "cannot destroy the manager: %zu buffers, streams, sets of channels or feeds "
                    "of %s, or their messages, or reservations for its calls, or registrations, "
                    "or PJRT clients, are still held",
                    references, device->label);
  }
  return NULL;
}

static ferry_error *check_nothing_is_held(ferry_manager *manager) {
  FY_TRY(try_each_open_device(manager, check_device_is_unused));
  size_t blocks = fy_pool_blocks_in_use(manager->pinned);
  if (blocks > 0) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "cannot destroy the manager: %zu pinned blocks are still held", blocks);
  }
  return NULL;
}

static void drain_device(ferry_device *device) {
  for (size_t kind = 0; kind < FY_HOOK_COUNT; kind++) {
    fy_device_hooks hooks = hooks_of(device, kind);
    if (hooks.drain != NULL) {
      hooks.drain(device);
    }
  }
  fy_backlog_drain(device);
}

ferry_error *ferry_manager_destroy(ferry_manager *manager) {
  if (manager == NULL || fy_in_forked_child) {
    return NULL;
  }
  if (manager->is_shared) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the shared %s manager cannot be destroyed",
                    ferry_platform_name(manager->driver->platform));
  }
  if (fy_worker_current() != NULL) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "cannot destroy a manager inside a completion, which it would wait for");
  }
  for_each_open_device(manager, drain_device);
  FY_TRY(check_nothing_is_held(manager));
  destroy(manager);
  return NULL;
}

static ferry_error *trim_device(ferry_device *device) {
  fy_backlog_poll(device);
  ferry_error *error = NULL;
  for (size_t kind = 0; kind < FY_HOOK_COUNT; kind++) {
    fy_device_hooks hooks = hooks_of(device, kind);
    error = fy_error_first(error, hooks.trim ? hooks.trim(device) : NULL);
  }
  error = fy_error_first(error, fy_pool_reclaim(device->memory));
  fy_pool_trim(device->memory);
  return error;
}

ferry_error *ferry_manager_trim(ferry_manager *manager) {
  FY_REQUIRE(manager);
  FY_TRY(fy_fork_check());
  ferry_error *error = try_each_open_device(manager, trim_device);
  error = fy_error_first(error, fy_pool_reclaim(manager->pinned));
  fy_pool_trim(manager->pinned);
  return error;
}

ferry_platform ferry_manager_platform(const ferry_manager *manager) {
  return manager->driver->platform;
}

int32_t ferry_manager_device_count(const ferry_manager *manager) {
  return manager->device_count;
}

const char *ferry_manager_driver_version(const ferry_manager *manager) {
  return manager->driver->version;
}
