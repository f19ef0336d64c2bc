// The class ferry.Device: its constructor, methods and properties.
#ifndef FY_EXT_CLASSES_DEVICE_CLASS_H
#define FY_EXT_CLASSES_DEVICE_CLASS_H

#include "runtime/core.h"

bool fy_device_class_init(PyObject *module);

#endif
