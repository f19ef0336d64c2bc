// What the process may do with a range of its addresses.
#ifndef FY_PINNED_MAPPINGS_H
#define FY_PINNED_MAPPINGS_H

#include <stddef.h>

typedef enum fy_access {
  FY_ACCESS_NONE,
  FY_ACCESS_READ,
  FY_ACCESS_WRITE,
} fy_access;

// The least access that any part of the range allows. Without /proc it is taken to be writable.
fy_access fy_mapping_access(const void *data, size_t bytes);

#endif
