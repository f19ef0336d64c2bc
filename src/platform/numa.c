#include "platform/numa.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

int32_t fy_pci_numa_node(const char *devices_folder, const char *bus_id) {
  // Drivers and sysfs differ in case and in the width of the domain.
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned function;
  if (sscanf(bus_id, "%8x:%2x:%2x.%1x", &domain, &bus, &device, &function) != 4) {
    return -1;
  }
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/%04x:%02x:%02x.%x/numa_node", devices_folder, domain, bus,
                 device, function);
  FILE *file = fopen(path, "re");
  if (file == NULL) {
    return -1;
  }
  int32_t node = -1;
  if (fscanf(file, "%9" SCNd32, &node) != 1 || node < 0) {
    node = -1;
  }
  (void)fclose(file);
  return node;
}
