// The host end of an infeed.
#ifndef FY_EXT_FEEDS_INFEED_H
#define FY_EXT_FEEDS_INFEED_H

#include "runtime/core.h"

bool fy_infeed_init(PyObject *module, PyTypeObject *feed_type);

#endif
