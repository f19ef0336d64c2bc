#include "device/download.h"

#include <string.h>

#include "runtime/arguments.h"
#include "runtime/errors.h"
#include "runtime/pending.h"
#include "runtime/wait.h"
#include "values/arrays.h"
#include "values/trees.h"

// The live sizes arrive with the elements, so new arrays must be as large as the bounds.
static bool add_outputs(fy_values *values, const ferry_shape *shape, PyObject *out) {
  if (out != Py_None) {
    return fy_tree_flatten(values, out, shape, fy_values_add_output) || fy_blame("out");
  }
  for (size_t i = 0; i < ferry_shape_leaf_count(shape); i++) {
    if (!fy_values_add_output(values, NULL, ferry_shape_leaf(shape, i))) {
      return false;
    }
  }
  return true;
}

static bool transfer_now(ferry_buffer *buffer, const fy_values *values, PyArrayObject *live_dims) {
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error =
      ferry_buffer_download(buffer, NULL, values->views, values->count, PyArray_DATA(live_dims));
  PyEval_RestoreThread(thread);
  return fy_check(error);
}

// The transfer holds a reference to the arrays, which keeps them valid if Ctrl-C abandons the wait.
static bool transfer_interruptibly(ferry_buffer *buffer, const fy_values *values,
                                   PyArrayObject *live_dims) {
  fy_decref *decref = fy_decref_prepare(Py_BuildValue("(NO)", fy_values_keep(values), live_dims));
  if (decref == NULL) {
    return false;
  }
  ferry_event *event;
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error =
      ferry_buffer_download_async(buffer, NULL, values->views, values->count,
                                  PyArray_DATA(live_dims), fy_decref_on_completion, decref, &event);
  PyEval_RestoreThread(thread);
  if (!fy_check(error)) {
    fy_decref_defer(decref);
    return false;
  }
  bool ok = fy_wait_for_event(event);
  ferry_event_release(event);
  return ok;
}

// A new array has the live elements dense at its front, so it is resized to them. The caller's
// array has them in its leading corner, so it is replaced by a view of that corner.
static bool cut_to(const int64_t *dims, ferry_view view, PyObject **array) {
  if (view.rank == 0 || memcmp(dims, view.dims, (size_t)view.rank * sizeof *dims) == 0) {
    return true;
  }
  if (view.byte_strides == NULL) {
    PyArray_Dims live = {(npy_intp *)dims, view.rank};
    PyObject *none = PyArray_Resize((PyArrayObject *)*array, &live, 0, NPY_CORDER);
    Py_XDECREF(none);
    return none != NULL;
  }
  view.dims = dims;
  PyObject *corner = fy_array_borrow(&view, *array);
  if (corner == NULL) {
    return false;
  }
  Py_DECREF(*array);
  *array = corner;
  return true;
}

// Ctrl-C must not leave a copy writing to the caller's arrays, so such a copy is not interruptible.
static bool fill(ferry_buffer *buffer, fy_values *values, bool is_callers) {
  int64_t dim_count = (int64_t)ferry_shape_dim_count(ferry_buffer_shape(buffer));
  PyArrayObject *live_dims = fy_array_empty(FERRY_TYPE_S64, 1, &dim_count);
  if (live_dims == NULL) {
    return false;
  }
  bool ok = is_callers || values->bytes < FY_INTERRUPTIBLE_BYTES
                ? transfer_now(buffer, values, live_dims)
                : transfer_interruptibly(buffer, values, live_dims);
  const int64_t *dims = PyArray_DATA(live_dims);
  for (size_t i = 0; ok && i < values->count; i++) {
    ok = cut_to(dims, values->views[i], &values->arrays[i]);
    dims += values->views[i].rank;
  }
  Py_DECREF((PyObject *)live_dims);
  return ok;
}

PyObject *fy_download(fy_buffer_object *buffer, PyObject *out) {
  const ferry_shape *shape = ferry_buffer_shape(buffer->buffer);
  fy_values values;
  fy_values_init(&values);
  bool ok = fy_buffer_wait(buffer) && fy_lease_make_ready(buffer->lease, Py_None) &&
            add_outputs(&values, shape, out) && fill(buffer->buffer, &values, out != Py_None);
  PyObject *result = ok ? fy_tree_unflatten(shape, values.arrays) : NULL;
  fy_values_release(&values);
  return result;
}

PyObject *fy_buffer_get(fy_buffer_object *self, PyObject *const *arguments, Py_ssize_t count,
                        PyObject *keywords) {
  static fy_parameters parameters = {"get", {"out"}, .positional = 1};
  PyObject *bound[FY_MAX_PARAMETERS];
  if (!fy_bind_arguments(&parameters, arguments, count, keywords, bound)) {
    return NULL;
  }
  return fy_blame_if_null(fy_download(self, bound[0]), "get");
}
