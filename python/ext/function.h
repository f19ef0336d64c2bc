// Function, which gives a Python function or a C pointer a name that programs can call.
#ifndef FY_EXT_FUNCTION_H
#define FY_EXT_FUNCTION_H

#include "core.h"

// The string constant in which a program says how its leaves make up Python's arguments.
#define FY_LABEL_CONSTANT "ferry.python"

bool fy_function_init(PyObject *module);

#endif
