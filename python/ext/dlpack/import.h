// ferry.from_dlpack.
#ifndef FY_EXT_DLPACK_IMPORT_H
#define FY_EXT_DLPACK_IMPORT_H

#include "runtime/core.h"

bool fy_dlpack_import_init(PyObject *module);

#endif
