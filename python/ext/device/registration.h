// ferry.Registration: the caller's own memory, pinned until it is closed.
//
// Unpinning can wait for a device that is itself waiting for Python. So a registration that is
// dropped while open is only retired, and keeps its memory; the next pin(), trim() or Device()
// closes it.
#ifndef FY_EXT_DEVICE_REGISTRATION_H
#define FY_EXT_DEVICE_REGISTRATION_H

#include "device/device.h"

bool fy_registration_init(PyObject *module);

PyObject *fy_device_pin(fy_device_object *self, PyObject *memory);

// Releases the GIL.
void fy_close_retired_registrations(void);

#endif
