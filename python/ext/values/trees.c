#include "values/trees.h"

#include "runtime/errors.h"
#include "values/shape.h"

typedef struct tuple_inference {
  fy_values *values;
  PyObject *tuple;
  int depth;
} tuple_inference;

static ferry_shape *infer_leaf(fy_values *values, PyObject *value) {
  if (!fy_values_add(values, value, NULL)) {
    return NULL;
  }
  const ferry_view *view = &values->views[values->count - 1];
  ferry_shape *shape;
  ferry_error *error =
      ferry_shape_create_array((ferry_type)view->type, view->rank, view->dims, NULL, &shape);
  return fy_check(error) ? shape : NULL;
}

static ferry_shape *infer(fy_values *values, PyObject *tree, int depth);

static ferry_shape *infer_element(void *context, size_t index) {
  const tuple_inference *parent = context;
  PyObject *element = PyTuple_GetItem(parent->tuple, (Py_ssize_t)index);
  ferry_shape *shape = infer(parent->values, element, parent->depth + 1);
  if (shape == NULL && !PyTuple_Check(element)) {
    fy_blame("leaf %zu", parent->values->count);
  }
  return shape;
}

static ferry_shape *infer(fy_values *values, PyObject *tree, int depth) {
  if (!PyTuple_Check(tree)) {
    return infer_leaf(values, tree);
  }
  if (depth == FERRY_MAX_TUPLE_DEPTH) {
    fy_refuse("the tuples nest deeper than the limit of %d", FERRY_MAX_TUPLE_DEPTH);
    return NULL;
  }
  tuple_inference parent = {values, tree, depth};
  return fy_shape_tuple((size_t)PyTuple_Size(tree), infer_element, &parent);
}

ferry_shape *fy_tree_infer(fy_values *values, PyObject *tree) {
  return infer(values, tree, 0);
}

static bool check_tuple(PyObject *tree, const ferry_shape *shape) {
  if (!PyTuple_Check(tree) && !PyList_Check(tree)) {
    return fy_refuse_shape("expected a tuple for %U, got %S", shape, (PyObject *)Py_TYPE(tree));
  }
  Py_ssize_t length = PySequence_Size(tree);
  if ((size_t)length == ferry_shape_child_count(shape)) {
    return true;
  }
  PyObject *number = PyLong_FromSsize_t(length);
  if (number != NULL) {
    fy_refuse_shape("expected %U, got a tuple of length %S", shape, number);
    Py_DECREF(number);
  }
  return false;
}

bool fy_tree_flatten(fy_values *values, PyObject *tree, const ferry_shape *shape,
                     fy_leaf_adder *add) {
  if (ferry_shape_type(shape) != FERRY_TYPE_TUPLE) {
    return add(values, tree, shape);
  }
  bool ok = check_tuple(tree, shape);
  for (size_t i = 0; ok && i < ferry_shape_child_count(shape); i++) {
    const ferry_shape *child = ferry_shape_child(shape, i);
    PyObject *element = PySequence_GetItem(tree, (Py_ssize_t)i);
    ok = element != NULL && fy_tree_flatten(values, element, child, add);
    Py_XDECREF(element);
    if (!ok && ferry_shape_type(child) != FERRY_TYPE_TUPLE) {
      fy_blame("leaf %zu", values->count);
    }
  }
  return ok;
}

PyObject *fy_tree_unflatten(const ferry_shape *shape, PyObject *const *leaves) {
  if (ferry_shape_type(shape) != FERRY_TYPE_TUPLE) {
    return Py_NewRef(*leaves);
  }
  size_t count = ferry_shape_child_count(shape);
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple != NULL && i < count; i++) {
    const ferry_shape *child = ferry_shape_child(shape, i);
    PyObject *element = fy_tree_unflatten(child, leaves);
    leaves += ferry_shape_leaf_count(child);
    if (element == NULL || PyTuple_SetItem(tuple, (Py_ssize_t)i, element) < 0) {
      Py_CLEAR(tuple);
    }
  }
  return tuple;
}
