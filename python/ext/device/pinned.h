// A Device's methods for its pinned pool.
#ifndef FY_EXT_DEVICE_PINNED_H
#define FY_EXT_DEVICE_PINNED_H

#include "device/device.h"

bool fy_pinned_init(PyObject *module);

PyObject *fy_device_pinned_empty(fy_device_object *self, PyObject *args, PyObject *kwargs);
PyObject *fy_device_pinned_stats(fy_device_object *self, PyObject *unused);

#endif
