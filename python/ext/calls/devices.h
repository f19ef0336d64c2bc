// What the host does for the calls on a device: reserve their memory before a program runs, wait
// for the deferred ones, and collect their failures.
#ifndef FY_EXT_CALLS_DEVICES_H
#define FY_EXT_CALLS_DEVICES_H

#include "runtime/core.h"

bool fy_call_devices_init(PyObject *module);

#endif
