// Lets Python check and convert a leaf as a feed would, before it cuts the leaf into shards.
#ifndef FY_EXT_VALUES_CONFORM_H
#define FY_EXT_VALUES_CONFORM_H

#include "runtime/core.h"

bool fy_conform_init(PyObject *module);

#endif
