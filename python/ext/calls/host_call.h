// One call of a Python function as a host callback.
#ifndef FY_EXT_CALLS_HOST_CALL_H
#define FY_EXT_CALLS_HOST_CALL_H

#include "runtime/core.h"

// `plan` is the tuple that _core.pyi describes under Function. Leaves no exception set.
FERRY_CHECKED ferry_error *fy_host_call(PyObject *plan, ferry_call *call);

#endif
