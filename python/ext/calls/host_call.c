#include "calls/host_call.h"

#include "calls/entry.h"
#include "runtime/errors.h"
#include "values/arrays.h"
#include "values/values.h"

// The items of a plan. The usual call needs only the first, so no other Python code runs.
enum {
  FUNCTION,
  UNFLATTEN, // From the leaves to (args, kwargs). None: the leaves are the arguments.
  FLATTEN,   // From the returned value to all its leaves. None: the value is ignored.
  MATCH,     // Used if that fails. Flattens only as deep as the results, so a list can be a leaf.
  PLAN_SIZE,
};

static PyObject *call_with(PyObject *function, PyObject *argument) {
  return PyObject_CallFunctionObjArgs(function, argument, NULL);
}

static PyObject *apply(PyObject *function, PyObject *arguments) {
  PyObject *positional = PyTuple_GetItem(arguments, 0);
  PyObject *keywords = positional ? PyTuple_GetItem(arguments, 1) : NULL;
  if (keywords == NULL) {
    return NULL;
  }
  if (!PyTuple_Check(positional) || !PyDict_Check(keywords)) {
    fy_refuse("the program's arguments are %R, not a tuple and a dict", arguments);
    return NULL;
  }
  return PyObject_Call(function, positional, keywords);
}

static PyObject *invoke(PyObject *plan, const ferry_call *call) {
  PyObject *leaves = fy_arrays_copy(call->operands, call->operand_count);
  if (leaves == NULL) {
    return NULL;
  }
  PyObject *function = PyTuple_GetItem(plan, FUNCTION);
  PyObject *unflatten = PyTuple_GetItem(plan, UNFLATTEN);
  PyObject *returned;
  if (unflatten == Py_None) {
    returned = PyObject_Call(function, leaves, NULL);
  } else {
    PyObject *arguments = call_with(unflatten, leaves);
    returned = arguments ? apply(function, arguments) : NULL;
    Py_XDECREF(arguments);
  }
  Py_DECREF(leaves);
  return returned;
}

static bool add_leaf(fy_values *values, PyObject *leaf, const ferry_shape *results) {
  size_t index = values->count;
  return fy_values_add(values, leaf, ferry_shape_leaf(results, index)) ||
         fy_blame("result %zu", index);
}

// Takes `leaves`, a tuple or a list, which is null if making it failed.
static bool add_leaves(fy_values *values, PyObject *leaves, const ferry_call *call) {
  PyObject *tuple = leaves ? PySequence_Tuple(leaves) : NULL;
  Py_XDECREF(leaves);
  if (tuple == NULL) {
    return false;
  }
  size_t count = (size_t)PyTuple_Size(tuple);
  bool ok = count == call->result_count ||
            fy_refuse("expected %zu arrays as results, got %zu", call->result_count, count);
  for (size_t i = 0; ok && i < count; i++) {
    ok = add_leaf(values, PyTuple_GetItem(tuple, (Py_ssize_t)i), call->result_shape);
  }
  Py_DECREF(tuple);
  return ok;
}

static bool is_leaf(PyObject *value) {
  return PyArray_CheckExact(value) || PyArray_IsScalar(value, Generic) ||
         PyFloat_CheckExact(value) || PyLong_CheckExact(value);
}

static bool is_row_of_leaves(PyObject *value) {
  bool is_tuple = PyTuple_CheckExact(value);
  if (!is_tuple && !PyList_CheckExact(value)) {
    return false;
  }
  for (Py_ssize_t i = 0; i < Py_SIZE(value); i++) {
    if (!is_leaf(is_tuple ? PyTuple_GetItem(value, i) : PyList_GetItem(value, i))) {
      return false;
    }
  }
  return true;
}

// As in JAX, only the leaves count, so a list may stand for a tuple.
static bool add_flattened(fy_values *values, PyObject *plan, PyObject *returned,
                          const ferry_call *call) {
  if (call->result_count == 1 && is_leaf(returned)) {
    return add_leaf(values, returned, call->result_shape);
  }
  if (call->result_count == 0 && returned == Py_None) {
    return true;
  }
  return add_leaves(values,
                    is_row_of_leaves(returned)
                        ? Py_NewRef(returned)
                        : call_with(PyTuple_GetItem(plan, FLATTEN), returned),
                    call);
}

static bool add_results(fy_values *values, PyObject *plan, PyObject *returned,
                        const ferry_call *call) {
  if (add_flattened(values, plan, returned, call)) {
    return true;
  }
  if (!PyErr_ExceptionMatches(PyExc_Exception)) {
    return false;
  }
  PyErr_Clear();
  fy_values_release(values);
  fy_values_init(values);
  return add_leaves(values, call_with(PyTuple_GetItem(plan, MATCH), returned), call);
}

static ferry_error *set_results(const fy_values *values, ferry_call *call) {
  PyThreadState *thread = values->bytes >= FY_LONG_COPY_BYTES ? PyEval_SaveThread() : NULL;
  ferry_error *error = NULL;
  for (size_t i = 0; error == NULL && i < values->count; i++) {
    error = ferry_call_set_result(call, i, &values->views[i]);
  }
  if (thread != NULL) {
    PyEval_RestoreThread(thread);
  }
  return error;
}

static ferry_error *deliver(PyObject *plan, PyObject *returned, ferry_call *call) {
  fy_values values;
  fy_values_init(&values);
  ferry_error *error = add_results(&values, plan, returned, call)
                           ? set_results(&values, call)
                           : fy_error_of_exception(FERRY_INVALID_ARGUMENT);
  fy_values_release(&values);
  return error;
}

ferry_error *fy_host_call(PyObject *plan, ferry_call *call) {
  if (!PyTuple_CheckExact(plan) || Py_SIZE(plan) != PLAN_SIZE) {
    return ferry_error_create(FERRY_INVALID_ARGUMENT, "its plan is not a tuple of four items");
  }
  PyObject *returned = invoke(plan, call);
  if (returned == NULL) {
    return fy_error_of_exception(FERRY_UNKNOWN);
  }
  bool is_ignored = call->result_count == 0 && PyTuple_GetItem(plan, FLATTEN) == Py_None;
  ferry_error *error = is_ignored ? NULL : deliver(plan, returned, call);
  Py_DECREF(returned);
  return error;
}
