// Which memory is nearest to a device.
#ifndef FY_PLATFORM_NUMA_H
#define FY_PLATFORM_NUMA_H

#include <stdint.h>

// The NUMA node of the PCI device with an address such as "0000:3B:00.0", or -1 if unknown.
// `devices_folder` is where sysfs lists them.
int32_t fy_pci_numa_node(const char *devices_folder, const char *bus_id);

#endif
