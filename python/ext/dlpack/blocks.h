// download_blocks: parts of other frameworks' tensors, on several devices, into NumPy arrays.
#ifndef FY_EXT_DLPACK_BLOCKS_H
#define FY_EXT_DLPACK_BLOCKS_H

#include "runtime/core.h"

bool fy_dlpack_blocks_init(PyObject *module);

#endif
