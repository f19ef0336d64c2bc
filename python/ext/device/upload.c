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
static ferry_error *allocate_and_fill(ferry_device *device, const ferry_shape *shape,
                                      const fy_values *values, fy_decref *decref,
                                      ferry_buffer **out_buffer, ferry_event **out_event) {
  ferry_error *error = ferry_buffer_allocate(device, shape, NULL, out_buffer);
  if (error != NULL) {
    return error;
  }
  error = decref ? ferry_buffer_upload_async(*out_buffer, NULL, values->views, values->count,
                                             fy_decref_on_completion, decref, out_event)
                 : ferry_buffer_upload(*out_buffer, NULL, values->views, values->count);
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
