// ferry.from_dlpack.
#ifndef FY_EXT_DLPACK_IMPORT_H
#define FY_EXT_DLPACK_IMPORT_H

#include "runtime/core.h"

bool fy_dlpack_import_init(PyObject *module);

// The stream that producers make their memory ready on, for one GPU. It lasts as long as the
// process.
ferry_stream *fy_dlpack_stream(ferry_platform platform, int32_t ordinal);

#endif
