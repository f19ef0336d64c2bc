#include "base/trace.h"

_Atomic(const fy_trace_hooks *) fy_tracer;
