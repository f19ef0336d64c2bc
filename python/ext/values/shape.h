// ferry.Shape.
#ifndef FY_EXT_VALUES_SHAPE_H
#define FY_EXT_VALUES_SHAPE_H

#include "runtime/core.h"

bool fy_shape_init(PyObject *module);

// Makes a ferry.Shape that retains `shape`.
PyObject *fy_shape_object(const ferry_shape *shape);

// The same, but takes `shape`, which is null if making it failed.
PyObject *fy_shape_adopt(ferry_shape *shape);

// A new reference to the shape that a ferry.Shape or its text stands for.
ferry_shape *fy_shape_parse(PyObject *shape_or_text);

// The canonical text, as a str.
PyObject *fy_shape_text(const ferry_shape *shape);

// Raises InvalidArgument with a format whose %U is the shape's text and whose %S is `detail`.
bool fy_refuse_shape(const char *format, const ferry_shape *shape, PyObject *detail);

// Makes the child at `index`, or raises and gives null.
typedef ferry_shape *fy_child_maker(void *context, size_t index);

// Makes a tuple shape of `count` children.
ferry_shape *fy_shape_tuple(size_t count, fy_child_maker *make_child, void *context);

#endif
