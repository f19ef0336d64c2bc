// Buffer.get.
#ifndef FY_EXT_DEVICE_DOWNLOAD_H
#define FY_EXT_DEVICE_DOWNLOAD_H

#include "device/buffer.h"

// Downloads the live elements into `out`, or into new arrays if `out` is None.
PyObject *fy_download(fy_buffer_object *buffer, PyObject *out);

PyObject *fy_buffer_get(fy_buffer_object *self, PyObject *const *arguments, Py_ssize_t count,
                        PyObject *keywords);

#endif
