// What a front end needs of libferry_xla to put ferry's custom calls into its programs.
#ifndef FY_EXT_PROGRAMS_XLA_H
#define FY_EXT_PROGRAMS_XLA_H

#include "device/device.h"

bool fy_xla_init(PyObject *module);

// The Device for one that a program runs on: the one bound to it, else one of the shared manager.
fy_device_object *fy_xla_device(ferry_device *device);

#endif
