// Nested Python tuples, which stand for XLA's tuples.
#ifndef FY_EXT_VALUES_TREES_H
#define FY_EXT_VALUES_TREES_H

#include "values/values.h"

// Adds the leaves of `tree`, and gives a new reference to the row-major host shape that they have.
// A list is an array, and None a token.
ferry_shape *fy_tree_infer(fy_values *values, PyObject *tree);

// fy_values_add or fy_values_add_output.
typedef bool fy_leaf_adder(fy_values *values, PyObject *value, const ferry_shape *leaf);

// Adds the leaves of `tree`, which must have a tuple or a list wherever `shape` has a tuple.
bool fy_tree_flatten(fy_values *values, PyObject *tree, const ferry_shape *shape,
                     fy_leaf_adder *add);

// Nests a list of objects, one for each leaf, as `shape` does.
PyObject *fy_tree_unflatten(const ferry_shape *shape, PyObject *const *leaves);

#endif
