// An instance of ferry.Device. The class itself is in classes/device_class.c.
#ifndef FY_EXT_DEVICE_DEVICE_H
#define FY_EXT_DEVICE_DEVICE_H

#include "runtime/core.h"

// It keeps its manager alive. Every object that uses a manager holds a reference to a Device, so
// Python may collect them in any order.
typedef struct fy_device_object {
  PyObject ob_base;
  ferry_device *device;
  ferry_manager *manager;
  ferry_platform platform;
  ferry_subbyte_order subbyte_order;
  PyObject *manager_owner; // Null for a shared manager.
} fy_device_object;

extern PyTypeObject *fy_device_type;

// The next three release the GIL.

// A device of a new manager, or with null `options` of the shared one. Platform 0 means the first
// GPU platform that is available, or else the host.
fy_device_object *fy_device_create(ferry_platform platform, int32_t ordinal,
                                   const ferry_manager_options *options);

// Another device of the same manager.
fy_device_object *fy_device_sibling(const fy_device_object *self, int32_t ordinal);

// A device of the platform's shared manager.
fy_device_object *fy_device_shared(ferry_platform platform, int32_t ordinal);

// Returns `object`, borrowed, or raises if it is not a Device.
fy_device_object *fy_device_cast(PyObject *object);

#endif
