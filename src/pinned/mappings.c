#include "pinned/mappings.h"

#include <inttypes.h>
#include <stdio.h>

fy_access fy_mapping_access(const void *data, size_t bytes) {
  FILE *maps = fopen("/proc/self/maps", "re");
  if (maps == NULL) {
    return FY_ACCESS_WRITE;
  }
  fy_access least = FY_ACCESS_WRITE;
  uintptr_t next = (uintptr_t)data;
  uintptr_t end = next + bytes;
  uintptr_t from;
  uintptr_t to;
  char modes[5];
  // The lines are in order of address, and each starts like "7f00-7f80 rw-p".
  while (next < end &&
         fscanf(maps, "%16" SCNxPTR "-%16" SCNxPTR " %4s%*[^\n]", &from, &to, modes) == 3) {
    if (to <= next) {
      continue;
    }
    if (from > next || modes[0] != 'r') {
      break;
    }
    least = modes[1] == 'w' ? least : FY_ACCESS_READ;
    next = to;
  }
  (void)fclose(maps);
  return next < end ? FY_ACCESS_NONE : least;
}
