// What a front end needs of libferry_xla to put ferry's custom calls into its programs.
#ifndef FY_EXT_PROGRAMS_XLA_H
#define FY_EXT_PROGRAMS_XLA_H

#include "device/device.h"

bool fy_xla_init(PyObject *module);

// Returns the Device that xla_bind_device was given for `device`, or else the shared manager's.
fy_device_object *fy_xla_device(ferry_device *device);

#endif
