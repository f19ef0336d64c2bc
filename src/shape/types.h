// Element types by name.
#ifndef FY_SHAPE_TYPES_H
#define FY_SHAPE_TYPES_H

#include "ferry/shape.h"

// The array or token type that XLA spells exactly so, or FERRY_TYPE_INVALID.
ferry_type fy_type_named(const char *name, size_t length);

// The type that NumPy, MLIR or C would mean by `name`, in any case, or FERRY_TYPE_INVALID.
ferry_type fy_type_meant(const char *name, size_t length);

#endif
