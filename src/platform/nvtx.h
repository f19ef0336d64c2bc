// The application's side of NVTX, which has no library of its own. A profiler names its library in
// the environment; the application loads it and passes tables of slots, which the profiler fills
// with its functions. The tests compile these declarations against the toolkit's headers.
#ifndef FY_PLATFORM_NVTX_H
#define FY_PLATFORM_NVTX_H

#include <stdint.h>

#include "platform/library.h"

// ROCTx has the same two signatures.
typedef int fy_range_push(const char *name);
typedef int fy_range_pop(void);

typedef struct fy_range_functions {
  fy_range_push *push;
  fy_range_pop *pop;
} fy_range_functions;

enum {
  FY_NVTX_VERSION = 3,
  FY_NVTX_EXPORT_CALLBACKS = 1,
  FY_NVTX_EXPORT_VERSION = 3,
  FY_NVTX_MODULE_CORE = 1,
  FY_NVTX_MODULES = 7,
  FY_NVTX_RANGE_PUSH = 9,
  FY_NVTX_RANGE_POP = 11,
  FY_NVTX_MOST_SLOTS = 16,
};

// How many slots each module's table has. Modules and slots count from 1.
#define FY_NVTX_SLOT_COUNTS 0, 16, 9, 15, 7, 16, 7

typedef struct fy_nvtx_callbacks {
  size_t struct_size;
  int (*get_module)(unsigned module, fy_function ****out_table, unsigned *out_size);
} fy_nvtx_callbacks;

typedef struct fy_nvtx_version {
  size_t struct_size;
  uint32_t version;
  uint32_t reserved;
  void (*set_profiler_version)(uint32_t version);
} fy_nvtx_version;

typedef int fy_nvtx_initialize(const void *(*get_export)(uint32_t id));

// Call it at most once.
FERRY_CHECKED ferry_error *fy_nvtx_attach(fy_range_functions *out_ranges);

#endif
