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
