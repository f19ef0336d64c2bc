// The rules by which an array-like becomes an array of one of XLA's types: integers convert when
// every value fits, and any number converts to a float or complex type of its own kind or a higher
// one. Bytes are never reinterpreted.
#ifndef FY_EXT_VALUES_CONVERSION_H
#define FY_EXT_VALUES_CONVERSION_H

#include "values/dtypes.h"

// An array with the elements of any array-like, in the dtype that it has. It is `value`'s own
// memory where that is possible.
PyArrayObject *fy_as_array(PyObject *value);

// `array`, which fy_as_array made of `value`, in the native byte order of `dtype`. Copies only
// where the elements change.
PyArrayObject *fy_convert(PyObject *value, PyArrayObject *array, const fy_dtype *dtype);

#endif
