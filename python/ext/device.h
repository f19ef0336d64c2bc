// ferry.Device.
#ifndef FY_EXT_DEVICE_H
#define FY_EXT_DEVICE_H

#include "core.h"

// Whatever uses a manager holds one of these, so objects may die in any order.
typedef struct fy_device_object {
  PyObject ob_base;
  ferry_device *device;
  ferry_manager *manager;
  ferry_platform platform;
  ferry_subbyte_order subbyte_order;
  PyObject *manager_owner; // Null for a shared manager.
} fy_device_object;

bool fy_device_init(PyObject *module);

// A device of the platform's shared manager. Releases the GIL.
fy_device_object *fy_device_shared(ferry_platform platform, int32_t ordinal);

// The same object, borrowed, if it is a Device.
fy_device_object *fy_device_cast(PyObject *object);

#endif
