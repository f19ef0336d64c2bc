// Device.put.
#ifndef FY_EXT_DEVICE_UPLOAD_H
#define FY_EXT_DEVICE_UPLOAD_H

#include "device/buffer.h"

// A new buffer that holds `value`. `shape_or_text` may be None.
fy_buffer_object *fy_upload(fy_device_object *device, PyObject *value, PyObject *shape_or_text,
                            bool lend);

PyObject *fy_device_put(fy_device_object *self, PyObject *const *arguments, Py_ssize_t count,
                        PyObject *keywords);

// Device._start_upload.
PyObject *fy_device_start_upload(fy_device_object *self, PyObject *args);

#endif
