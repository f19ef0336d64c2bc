#include "values/arrays.h"

#include <stdalign.h>
#include <string.h>

#include "runtime/owner.h"
#include "values/dtypes.h"

// Leaves up to this size in all share one allocation. That is quicker, but keeping any one of the
// arrays keeps all of that memory.
enum {
  SHARED_BLOCK_BYTES = 4 << 10
};

size_t fy_view_bytes(const ferry_view *view) {
  size_t bytes = ((size_t)ferry_type_bits((ferry_type)view->type) + 7) / 8;
  for (int32_t axis = 0; axis < view->rank; axis++) {
    bytes *= (size_t)view->dims[axis];
  }
  return bytes;
}

// Allocates the array's memory if the view's `data` is null.
static PyObject *new_array(const ferry_view *view) {
  const fy_dtype *dtype = fy_dtype_of_type((ferry_type)view->type);
  if (dtype == NULL) {
    return NULL;
  }
  Py_INCREF((PyObject *)dtype->descr);
  return PyArray_NewFromDescr(&PyArray_Type, dtype->descr, view->rank, view->dims,
                              view->data ? view->byte_strides : NULL, view->data,
                              view->data ? NPY_ARRAY_WRITEABLE : 0, NULL);
}

PyArrayObject *fy_array_empty(ferry_type type, int32_t rank, const int64_t *dims) {
  ferry_view view = {.type = (int32_t)type, .rank = rank, .dims = dims};
  return (PyArrayObject *)new_array(&view);
}

PyObject *fy_array_borrow(const ferry_view *view, PyObject *owner) {
  if (view->type == FERRY_TYPE_TOKEN) {
    return Py_NewRef(Py_None);
  }
  PyObject *array = new_array(view);
  if (array != NULL && view->data != NULL &&
      PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0) {
    Py_CLEAR(array);
  }
  return array;
}

static bool copy_strided(const ferry_view *view, void *destination) {
  ferry_view dense = *view;
  dense.data = destination;
  dense.byte_strides = NULL;
  PyObject *from = new_array(view);
  PyObject *to = from ? new_array(&dense) : NULL;
  bool ok = to != NULL && PyArray_CopyInto((PyArrayObject *)to, (PyArrayObject *)from) == 0;
  Py_XDECREF(from);
  Py_XDECREF(to);
  return ok;
}

static bool is_row_major(const ferry_view *view, size_t bytes) {
  for (int32_t axis = 0; view->byte_strides != NULL && axis < view->rank; axis++) {
    bytes /= (size_t)view->dims[axis];
    if (view->dims[axis] > 1 && view->byte_strides[axis] != (int64_t)bytes) {
      return false;
    }
  }
  return true;
}

bool fy_view_copy_to(const ferry_view *view, size_t bytes, void *destination) {
  if (bytes == 0) {
    return true;
  }
  if (!is_row_major(view, bytes)) {
    return copy_strided(view, destination);
  }
  PyThreadState *thread = bytes >= FY_LONG_COPY_BYTES ? PyEval_SaveThread() : NULL;
  memcpy(destination, view->data, bytes);
  if (thread != NULL) {
    PyEval_RestoreThread(thread);
  }
  return true;
}

PyObject *fy_array_copy(const ferry_view *view) {
  if (view->type == FERRY_TYPE_TOKEN) {
    return Py_NewRef(Py_None);
  }
  PyArrayObject *array = fy_array_empty((ferry_type)view->type, view->rank, view->dims);
  if (array != NULL && !fy_view_copy_to(view, fy_view_bytes(view), PyArray_DATA(array))) {
    Py_CLEAR(array);
  }
  return (PyObject *)array;
}

static PyObject *arrays_of(const ferry_view *views, size_t count, PyObject *owner) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple != NULL && i < count; i++) {
    PyObject *array = owner ? fy_array_borrow(&views[i], owner) : fy_array_copy(&views[i]);
    if (array == NULL || PyTuple_SetItem(tuple, (Py_ssize_t)i, array) < 0) {
      Py_CLEAR(tuple);
    }
  }
  return tuple;
}

PyObject *fy_arrays_borrow(const ferry_view *views, size_t count, PyObject *owner) {
  return arrays_of(views, count, owner);
}

static size_t aligned_size(size_t bytes) {
  return (bytes + alignof(max_align_t) - 1) & -alignof(max_align_t);
}

static PyObject *copy_into_block(const ferry_view *views, size_t count, size_t block_bytes) {
  char *next = PyMem_Malloc(block_bytes);
  if (next == NULL) {
    return PyErr_NoMemory();
  }
  PyObject *owner = fy_owner_create(next, PyMem_Free, NULL);
  PyObject *tuple = owner ? PyTuple_New((Py_ssize_t)count) : NULL;
  for (size_t i = 0; tuple != NULL && i < count; i++) {
    size_t bytes = fy_view_bytes(&views[i]);
    ferry_view copy = {next, views[i].type, views[i].rank, views[i].dims, NULL};
    PyObject *array =
        fy_view_copy_to(&views[i], bytes, next) ? fy_array_borrow(&copy, owner) : NULL;
    if (array == NULL || PyTuple_SetItem(tuple, (Py_ssize_t)i, array) < 0) {
      Py_CLEAR(tuple);
    }
    next += aligned_size(bytes);
  }
  Py_XDECREF(owner);
  return tuple;
}

PyObject *fy_arrays_copy(const ferry_view *views, size_t count) {
  size_t bytes = 0;
  for (size_t i = 0; i < count; i++) {
    bytes += aligned_size(fy_view_bytes(&views[i]));
  }
  return bytes <= SHARED_BLOCK_BYTES ? copy_into_block(views, count, bytes)
                                     : arrays_of(views, count, NULL);
}
