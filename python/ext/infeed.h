// The host end of an infeed.
#ifndef FY_EXT_INFEED_H
#define FY_EXT_INFEED_H

#include "core.h"

bool fy_infeed_init(PyObject *module, PyTypeObject *feed_type);

#endif
