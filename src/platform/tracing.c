#include "platform/tracing.h"

#include <stdlib.h>
#include <string.h>

#include "base/trace.h"
#include "platform/library.h"
#include "platform/nvtx.h"

static fy_range_functions ranges;

static void push(const char *name) {
  ranges.push(name);
}

static void pop(void) {
  ranges.pop();
}

static ferry_error *open_roctx(fy_range_functions *out_ranges) {
  static const char *const names[] = {"librocprofiler-sdk-roctx.so.1",
                                      "librocprofiler-sdk-roctx.so.0", "libroctx64.so.4", NULL};
  void *library = NULL;
  FY_TRY(fy_library_open((fy_library_search){.names = names, .is_part_of_rocm = true}, &library));
  fy_range_functions found = {
      .push = (fy_range_push *)fy_library_function(library, "roctxRangePushA"),
      .pop = (fy_range_pop *)fy_library_function(library, "roctxRangePop"),
  };
  if (found.push == NULL || found.pop == NULL) {
    return fy_error(FERRY_UNAVAILABLE, "%s has no range functions", fy_library_path(library));
  }
  *out_ranges = found;
  return NULL;
}

// NVTX comes first because it is there only while a profiler is listening, whereas ROCTx may merely
// be installed.
void fy_tracing_start(void) {
  static atomic_flag has_started = ATOMIC_FLAG_INIT;
  static const fy_trace_hooks hooks = {.push = push, .pop = pop};
  const char *setting = getenv("FERRY_TRACE");
  if (setting == NULL || strcmp(setting, "1") != 0 || atomic_flag_test_and_set(&has_started)) {
    return;
  }
  ferry_error *no_nvtx = fy_nvtx_attach(&ranges);
  ferry_error *no_roctx = no_nvtx ? open_roctx(&ranges) : NULL;
  if (no_roctx == NULL) {
    atomic_store(&fy_tracer, &hooks);
  } else {
    fy_warn("FERRY_TRACE=1 has no effect without a profiler. NVTX: %s. ROCTx: %s",
            ferry_error_message(no_nvtx), ferry_error_message(no_roctx));
  }
  ferry_error_destroy(no_nvtx);
  ferry_error_destroy(no_roctx);
}
