// This waits for a launch to end on each of its devices.
#ifndef FY_XLA_PJRT_ENDINGS_H
#define FY_XLA_PJRT_ENDINGS_H

#include "xla/ffi/runs.h"
#include "xla/pjrt/plugin.h"

// Destroys the events, and returns the first one's error that has any. As soon as a device fails it
// stops `run`, because the others may be waiting in ferry's handlers, which see only their own
// failures.
FERRY_CHECKED ferry_error *fy_endings_await(const PJRT_Api *api, const fy_run *run,
                                            PJRT_Event *const *events, size_t count);

#endif
