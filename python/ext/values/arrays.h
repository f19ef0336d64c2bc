// Converts ferry's views to NumPy arrays. A token becomes None.
#ifndef FY_EXT_VALUES_ARRAYS_H
#define FY_EXT_VALUES_ARRAYS_H

#include "runtime/core.h"

// The size of a view's elements. Needs no GIL.
size_t fy_view_bytes(const ferry_view *view);

// A new array, uninitialised and row-major.
PyArrayObject *fy_array_empty(ferry_type type, int32_t rank, const int64_t *dims);

// A writable array over the view's own memory, which `owner` keeps valid.
PyObject *fy_array_borrow(const ferry_view *view, PyObject *owner);

// A row-major array with a copy of the elements.
PyObject *fy_array_copy(const ferry_view *view);

// Each applies fy_array_borrow or fy_array_copy to a list of views, and returns a tuple.
PyObject *fy_arrays_borrow(const ferry_view *views, size_t count, PyObject *owner);
PyObject *fy_arrays_copy(const ferry_view *views, size_t count);

// Copies the elements, which take `bytes`, to row-major memory. Releases the GIL if they are many.
bool fy_view_copy_to(const ferry_view *view, size_t bytes, void *destination);

#endif
