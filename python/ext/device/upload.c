#include "device/upload.h"

#include "runtime/arguments.h"
#include "runtime/errors.h"
#include "runtime/pending.h"
#include "values/shape.h"
#include "values/trees.h"

// Adds the leaves, and gives a new reference to the device shape.
static ferry_shape *flatten(fy_values *values, PyObject *value, PyObject *shape_or_text) {
  ferry_shape *shape = NULL;
  if (shape_or_text == Py_None) {
    ferry_shape *host_shape = fy_tree_infer(values, value);
    bool ok = host_shape != NULL && fy_check(ferry_shape_to_device(host_shape, &shape));
    ferry_shape_release(host_shape);
    return ok ? shape : NULL;
  }
  shape = fy_shape_parse(shape_or_text);
  if (shape != NULL && !fy_tree_flatten(values, value, shape, fy_values_add)) {
    ferry_shape_release(shape);
    return NULL;
  }
  return shape;
}

// If there is a `decref`, which keeps the arrays alive, this only starts the upload.
static ferry_error *fill(ferry_buffer *buffer, const fy_values *values, fy_decref *decref,
                         ferry_event **out_event) {
  return decref ? ferry_buffer_upload_async(buffer, NULL, values->views, values->count,
                                            fy_decref_on_completion, decref, out_event)
                : ferry_buffer_upload(buffer, NULL, values->views, values->count);
}

static ferry_error *allocate_and_fill(ferry_device *device, const ferry_shape *shape,
                                      const fy_values *values, fy_decref *decref,
                                      ferry_buffer **out_buffer, ferry_event **out_event) {
  ferry_error *error = ferry_buffer_allocate(device, shape, NULL, out_buffer);
  if (error != NULL) {
    return error;
  }
  error = fill(*out_buffer, values, decref, out_event);
  if (error != NULL) {
    ferry_buffer_release(*out_buffer);
  }
  return error;
}

static fy_buffer_object *transfer(fy_device_object *device, const ferry_shape *shape,
                                  const fy_values *values, bool lend) {
  bool in_background = values->bytes >= (lend ? FY_LONG_COPY_BYTES : FY_INTERRUPTIBLE_BYTES);
  fy_decref *decref = in_background ? fy_decref_prepare(fy_values_keep(values)) : NULL;
  if (in_background && decref == NULL) {
    return NULL;
  }
  ferry_buffer *buffer;
  ferry_event *event = NULL;
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = allocate_and_fill(device->device, shape, values, decref, &buffer, &event);
  PyEval_RestoreThread(thread);
  if (!fy_check(error)) {
    fy_decref_defer(decref);
    return NULL;
  }

  fy_buffer_object *result = fy_buffer_adopt(buffer, device);
  if (result == NULL) {
    ferry_event_release(event);
    return NULL;
  }
  result->filling = event;
  if (!lend && !fy_buffer_wait(result)) {
    Py_CLEAR(result);
  }
  return result;
}

fy_buffer_object *fy_upload(fy_device_object *device, PyObject *value, PyObject *shape_or_text,
                            bool lend) {
  fy_values values;
  fy_values_init(&values);
  ferry_shape *shape = flatten(&values, value, shape_or_text);
  fy_buffer_object *buffer = shape ? transfer(device, shape, &values, lend) : NULL;
  ferry_shape_release(shape);
  fy_values_release(&values);
  fy_pending_run();
  return buffer;
}

// A buffer over the memory at `addresses`, which holds `owner` for as long as it is in use.
static fy_buffer_object *wrap_addresses(fy_device_object *device, const ferry_shape *shape,
                                        PyObject *addresses, PyObject *owner) {
  size_t count = ferry_shape_leaf_count(shape);
  if ((size_t)PyTuple_Size(addresses) != count) {
    fy_refuse("expected %zu addresses, got %zd", count, PyTuple_Size(addresses));
    return NULL;
  }
  ferry_region *regions = PyMem_Calloc(count, sizeof *regions);
  if (regions == NULL) {
    PyErr_NoMemory();
    return NULL;
  }
  for (size_t i = 0; i < count && !PyErr_Occurred(); i++) {
    regions[i].data = PyLong_AsVoidPtr(PyTuple_GetItem(addresses, (Py_ssize_t)i));
    regions[i].size_bytes = (size_t)ferry_shape_device_bytes(ferry_shape_leaf(shape, i), 0);
  }
  fy_decref *decref = PyErr_Occurred() ? NULL : fy_decref_prepare(Py_NewRef(owner));
  fy_buffer_object *buffer =
      decref ? fy_buffer_wrap_leaves(device, shape, regions, fy_decref_defer, decref) : NULL;
  PyMem_Free(regions);
  return buffer;
}

static bool start_filling(fy_buffer_object *buffer, const fy_values *values) {
  bool in_background = values->bytes >= FY_LONG_COPY_BYTES;
  fy_decref *decref = in_background ? fy_decref_prepare(fy_values_keep(values)) : NULL;
  if (in_background && decref == NULL) {
    return false;
  }
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = fill(buffer->buffer, values, decref, &buffer->filling);
  PyEval_RestoreThread(thread);
  fy_decref_defer(error ? decref : NULL);
  return fy_check(error);
}

PyObject *fy_device_start_upload(fy_device_object *self, PyObject *args) {
  PyObject *arrays;
  PyObject *addresses;
  PyObject *owner;
  if (!PyArg_ParseTuple(args, "OO!O:_start_upload", &arrays, &PyTuple_Type, &addresses, &owner)) {
    return NULL;
  }
  fy_values values;
  fy_values_init(&values);
  ferry_shape *shape = flatten(&values, arrays, Py_None);
  fy_buffer_object *buffer = shape ? wrap_addresses(self, shape, addresses, owner) : NULL;
  if (buffer != NULL && !start_filling(buffer, &values)) {
    Py_CLEAR(buffer);
  }
  ferry_shape_release(shape);
  fy_values_release(&values);
  fy_pending_run();
  return (PyObject *)buffer;
}

PyObject *fy_device_put(fy_device_object *self, PyObject *const *arguments, Py_ssize_t count,
                        PyObject *keywords) {
  static fy_parameters parameters = {"put", {"value", "shape", "lend"}, 1, .positional = 3};
  PyObject *bound[FY_MAX_PARAMETERS];
  if (!fy_bind_arguments(&parameters, arguments, count, keywords, bound)) {
    return NULL;
  }
  bool lend;
  fy_buffer_object *buffer =
      fy_parse_flag(bound[2], "lend", &lend) ? fy_upload(self, bound[0], bound[1], lend) : NULL;
  return fy_blame_if_null((PyObject *)buffer, "put");
}
