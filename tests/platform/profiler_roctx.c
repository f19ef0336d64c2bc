// A stand-in for the ROCTx library.
#include "platform/profiler.h"

PROFILER_EXPORT int roctxRangePushA(const char *name);
PROFILER_EXPORT int roctxRangePop(void);

int roctxRangePushA(const char *name) {
  return profiler_push(name);
}

int roctxRangePop(void) {
  return profiler_pop();
}
