// Connects base/trace.h to whichever profiler is present.
#ifndef FY_PLATFORM_TRACING_H
#define FY_PLATFORM_TRACING_H

// The first call with FERRY_TRACE=1 in the environment installs NVTX or ROCTx ranges, or warns that
// it found neither. Other calls do nothing.
void fy_tracing_start(void);

#endif
