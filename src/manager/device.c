#include "manager/device.h"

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

const char *ferry_device_pci_address(const ferry_device *device) {
  return device->context->pci_address;
}

int32_t ferry_device_numa_node(const ferry_device *device) {
  return device->context->numa_node;
}

ferry_error *fy_device_await_all_work(ferry_device *device) {
  ferry_error *error = device->driver->await_all_work(device->context);
  if (error == NULL || atomic_load(&device->context->fault.reason) != NULL) {
    ferry_error_destroy(error);
    return NULL;
  }
  return fy_error_wrap(error, "waiting for %s to finish with exported memory", device->label);
}
