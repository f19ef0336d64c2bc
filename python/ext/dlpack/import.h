// ferry.from_dlpack.
#ifndef FY_EXT_DLPACK_IMPORT_H
#define FY_EXT_DLPACK_IMPORT_H

#include "values/dlpack_tensor.h"

bool fy_dlpack_import_init(PyObject *module);

// The stream that producers make their memory ready on, for one GPU. It lasts as long as the
// process.
ferry_stream *fy_dlpack_stream(ferry_platform platform, int32_t ordinal);

// A new reference to the tensor's shape, with the layout of its strides. Raises unless it is dense.
ferry_shape *fy_dlpack_shape(const fy_tensor *tensor);

#endif
