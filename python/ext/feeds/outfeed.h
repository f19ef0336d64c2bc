// The host end of an outfeed.
#ifndef FY_EXT_FEEDS_OUTFEED_H
#define FY_EXT_FEEDS_OUTFEED_H

#include "runtime/core.h"

bool fy_outfeed_init(PyObject *module, PyTypeObject *feed_type);

#endif
