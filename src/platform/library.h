// Finding a vendor's shared library. An opened library is never closed, because such libraries
// start threads and register exit handlers.
#ifndef FY_PLATFORM_LIBRARY_H
#define FY_PLATFORM_LIBRARY_H

#include <stdbool.h>

#include "base/error.h"

typedef struct fy_library_search {
  const char *const *names; // Best first, and ended by null.
  bool is_part_of_rocm;     // ROCm's installer leaves its folder off the loader's path.
} fy_library_search;

// Prefers a copy that is already loaded to one with a better name, since handles from one copy mean
// nothing to another. FERRY_UNAVAILABLE lists what was tried, and why each failed.
FERRY_CHECKED ferry_error *fy_library_open(fy_library_search search, void **out_library);

// The file that the library was loaded from.
const char *fy_library_path(void *library);

// Null if the library lacks the function. Cast the result to its real type.
typedef void fy_function(void);
fy_function *fy_library_function(void *library, const char *name);

#endif
