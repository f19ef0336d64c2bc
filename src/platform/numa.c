#include "platform/numa.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

void fy_pci_address(const char *bus_id, char *out_address, size_t capacity) {
  // Drivers and sysfs differ in case and in the width of the domain.
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned function;
  *out_address = '\0';
  if (sscanf(bus_id, "%8x:%2x:%2x.%1x", &domain, &bus, &device, &function) == 4) {
    (void)snprintf(out_address, capacity, "%04x:%02x:%02x.%x", domain, bus, device, function);
  }
}

int32_t fy_pci_numa_node(const char *devices_folder, const char *bus_id) {
  char address[32];
  fy_pci_address(bus_id, address, sizeof address);
  if (*address == '\0') {
    return -1;
  }
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/%s/numa_node", devices_folder, address);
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

bool fy_thread_has_memory_policy(void) {
  int mode = MPOL_DEFAULT;
  return syscall(SYS_get_mempolicy, &mode, NULL, 0L, NULL, 0L) == 0 && mode != MPOL_DEFAULT;
}
