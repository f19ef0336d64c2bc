#include "platform/nvtx.h"

#include <stdlib.h>

static const unsigned slot_counts[FY_NVTX_MODULES] = {FY_NVTX_SLOT_COUNTS};

// ferry calls two of the slots, but a profiler may expect to fill every one. Each table points to
// its module's slots, and starts and ends with null.
static fy_function *slots[FY_NVTX_MODULES][FY_NVTX_MOST_SLOTS];
static fy_function **tables[FY_NVTX_MODULES][FY_NVTX_MOST_SLOTS + 1];

static int get_module(unsigned module, fy_function ****out_table, unsigned *out_size) {
  if (module == 0 || module >= FY_NVTX_MODULES) {
    return 0;
  }
  for (unsigned slot = 1; slot < slot_counts[module]; slot++) {
    tables[module][slot] = &slots[module][slot];
  }
  if (out_table != NULL) {
    *out_table = tables[module];
  }
  if (out_size != NULL) {
    *out_size = slot_counts[module];
  }
  return 1;
}

static void accept_any_version(uint32_t version) {
  (void)version;
}

static const void *get_export(uint32_t id) {
  static const fy_nvtx_callbacks callbacks = {sizeof callbacks, get_module};
  static const fy_nvtx_version version = {sizeof version, FY_NVTX_VERSION, 0, accept_any_version};
  if (id == FY_NVTX_EXPORT_CALLBACKS) {
    return &callbacks;
  }
  return id == FY_NVTX_EXPORT_VERSION ? &version : NULL;
}

ferry_error *fy_nvtx_attach(fy_range_functions *out_ranges) {
  const char *path = secure_getenv("NVTX_INJECTION64_PATH");
  if (path == NULL || *path == '\0') {
    return fy_error(FERRY_UNAVAILABLE, "no profiler has set NVTX_INJECTION64_PATH");
  }
  const char *const names[] = {path, NULL};
  void *library = NULL;
  FY_TRY(fy_library_open((fy_library_search){.names = names}, &library));
  fy_nvtx_initialize *initialize =
      (fy_nvtx_initialize *)fy_library_function(library, "InitializeInjectionNvtx2");
  fy_function *const *core = slots[FY_NVTX_MODULE_CORE];
  if (initialize == NULL || !initialize(get_export) || core[FY_NVTX_RANGE_PUSH] == NULL ||
      core[FY_NVTX_RANGE_POP] == NULL) {
    return fy_error(FERRY_UNAVAILABLE, "%s does not take ranges", path);
  }
  out_ranges->push = (fy_range_push *)core[FY_NVTX_RANGE_PUSH];
  out_ranges->pop = (fy_range_pop *)core[FY_NVTX_RANGE_POP];
  return NULL;
}
