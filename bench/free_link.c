#include "free_link.h"

#include "manager/device.h"

static const fy_driver *host_driver;
static fy_driver staging_driver;
static atomic_bool carries_bytes;

static ferry_error *copy_if_checked(fy_context *context, ferry_stream *stream,
                                    fy_direction direction, const fy_copy *copies, size_t count) {
  return carries_bytes ? host_driver->copy(context, stream, direction, copies, count) : NULL;
}

void free_link_install(ferry_manager *manager) {
  host_driver = manager->driver;
  staging_driver = *host_driver;
  staging_driver.capabilities.cpu_addresses_memory = false;
  staging_driver.copy = copy_if_checked;
  manager->driver = &staging_driver;
}

void free_link_carry(bool is_wanted) {
  carries_bytes = is_wanted;
}
