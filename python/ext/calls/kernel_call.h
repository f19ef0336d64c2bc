// One call of a Python function as a kernel, and the CallContext that it gets.
#ifndef FY_EXT_CALLS_KERNEL_CALL_H
#define FY_EXT_CALLS_KERNEL_CALL_H

#include "runtime/core.h"

bool fy_kernel_call_init(PyObject *module);

// `plan` is the function that _core.pyi describes under Function. Leaves no exception set.
FERRY_CHECKED ferry_error *fy_kernel_call(PyObject *plan, ferry_call *call);

#endif
