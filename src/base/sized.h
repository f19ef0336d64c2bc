// Public structs that start with their size, so that caller and library may differ in version.
#ifndef FY_BASE_SIZED_H
#define FY_BASE_SIZED_H

#include "base/error.h"

// Fills `known` from the caller's `given`, which may be null; missing fields become zero. A newer
// caller's extra fields must be zero, since ignoring one would change what was asked for.
FERRY_CHECKED ferry_error *fy_sized_read(const char *type_name, void *known, size_t known_bytes,
                                         const void *given);

// Fills the caller's `given` from `known`, and zeroes the fields that only the caller has.
FERRY_CHECKED ferry_error *fy_sized_write(const char *type_name, void *given, const void *known,
                                          size_t known_bytes);

#endif
