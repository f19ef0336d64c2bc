// Which memory is nearest to a device.
#ifndef FY_PLATFORM_NUMA_H
#define FY_PLATFORM_NUMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Writes a driver's PCI address as sysfs does, or an empty string if it is no address.
void fy_pci_address(const char *bus_id, char *out_address, size_t capacity);

// The NUMA node of the PCI device with an address such as "0000:3B:00.0", or -1 if unknown.
// `devices_folder` is where sysfs lists them.
int32_t fy_pci_numa_node(const char *devices_folder, const char *bus_id);

// Whether ferry or the user has told the kernel which nodes this thread's memory should come from.
bool fy_thread_has_memory_policy(void);

#endif
