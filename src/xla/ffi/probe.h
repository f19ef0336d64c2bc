// This handler finds out whether XLA would take someone else's. XLA's PJRT plugins report success
// for a handler that they have refused, so that only a later compilation fails.
#ifndef FY_XLA_FFI_PROBE_H
#define FY_XLA_FFI_PROBE_H

#include "base/error.h"

#define FY_PROBE_TARGET "ferry_probe"

// Makes `candidate` the calling thread's subject, and returns the handler to register under
// FY_PROBE_TARGET. When XLA asks that for its metadata, it puts the same question to the subject.
void (*fy_probe_begin(void (*candidate)(void)))(void);

// Returns why XLA would refuse the subject, or null.
FERRY_CHECKED ferry_error *fy_probe_end(void);

#endif
