// A Buffer as a DLPack producer.
#ifndef FY_EXT_DLPACK_EXPORT_H
#define FY_EXT_DLPACK_EXPORT_H

#include "device/buffer.h"

PyObject *fy_buffer_dlpack(fy_buffer_object *self, PyObject *args, PyObject *kwargs);
PyObject *fy_buffer_dlpack_device(fy_buffer_object *self, PyObject *unused);

#endif
