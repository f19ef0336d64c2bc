// The class ferry.Buffer: its methods and properties.
#ifndef FY_EXT_CLASSES_BUFFER_CLASS_H
#define FY_EXT_CLASSES_BUFFER_CLASS_H

#include "runtime/core.h"

bool fy_buffer_class_init(PyObject *module);

#endif
