// Function, which gives a Python function or a C pointer a name that programs can call.
#ifndef FY_EXT_CALLS_FUNCTION_H
#define FY_EXT_CALLS_FUNCTION_H

#include "runtime/core.h"

bool fy_function_init(PyObject *module);

#endif
