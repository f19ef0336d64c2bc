// XLA refuses to donate a tensor that is held. So the tensors are taken and given back within one
// call, where no traceback can keep them, and Ctrl-C waits for that call.
#include "dlpack/blocks.h"

#include "device/device.h"
#include "dlpack/import.h"
#include "runtime/errors.h"
#include "values/shape.h"
#include "values/values.h"

// One device's blocks, which are the leaves of one buffer.
typedef struct download {
  PyObject *blocks; // Borrowed.
  PyObject *owners; // A list of what keeps each tensor valid.
  ferry_region *regions;
  fy_values outputs;
  ferry_buffer *buffer;
  ferry_event *event;
} download;

// Cuts the tensor down to the block that begins at the index `start` and has the shape of `out`.
static bool narrow(fy_tensor *tensor, PyObject *start, PyArrayObject *out) {
  int64_t element_bytes = ferry_type_bits(tensor->dtype->type) / 8;
  if (element_bytes == 0) {
    return fy_refuse("libraries pack %s in different ways", tensor->dtype->name);
  }
  const int64_t *dims = (const int64_t *)PyArray_DIMS(out);
  bool fits = PyArray_NDIM(out) == tensor->rank && PyTuple_Size(start) == tensor->rank;
  for (int32_t axis = 0; fits && axis < tensor->rank; axis++) {
    int64_t first = PyLong_AsLongLong(PyTuple_GetItem(start, axis));
    fits = first >= 0 && first <= tensor->dims[axis] - dims[axis];
    tensor->data =
        (char *)tensor->data + (fits ? first * tensor->strides[axis] * element_bytes : 0);
  }
  tensor->dims = dims;
  return fits ||
         (!PyErr_Occurred() && fy_refuse("the block at %R is not inside its tensor", start));
}

static ferry_shape *add_block(void *context, size_t index) {
  download *self = context;
  PyObject *producer;
  PyObject *start;
  PyObject *out;
  fy_tensor tensor;
  PyObject *block = PyTuple_GetItem(self->blocks, (Py_ssize_t)index);
  if (!PyArg_ParseTuple(block, "OO!O!", &producer, &PyTuple_Type, &start, &PyArray_Type, &out) ||
      !fy_tensor_take(producer, NULL, &tensor)) {
    return NULL;
  }
  bool ok = PyList_Append(self->owners, tensor.owner) == 0;
  Py_DECREF(tensor.owner);
  ferry_shape *shape =
      ok && narrow(&tensor, start, (PyArrayObject *)out) ? fy_dlpack_shape(&tensor) : NULL;
  if (shape == NULL || !fy_values_add_output(&self->outputs, out, shape)) {
    ferry_shape_release(shape);
    return NULL;
  }
  size_t bytes = (size_t)ferry_shape_device_bytes(shape, 0);
  self->regions[index] = (ferry_region){tensor.data, bytes, NULL};
  return shape;
}

static bool prepare(download *self, PyObject *pair) {
  fy_values_init(&self->outputs);
  fy_device_object *device;
  if (!PyArg_ParseTuple(pair, "O!O!", fy_device_type, &device, &PyTuple_Type, &self->blocks)) {
    return false;
  }
  size_t count = (size_t)PyTuple_Size(self->blocks);
  self->regions = PyMem_Calloc(count, sizeof *self->regions);
  self->owners = self->regions ? PyList_New(0) : PyErr_NoMemory();
  ferry_shape *shape = self->owners ? fy_shape_tuple(count, add_block, self) : NULL;
  bool ok = shape != NULL && fy_check(ferry_buffer_wrap(device->device, shape, self->regions, count,
                                                        NULL, &self->buffer));
  ferry_shape_release(shape);
  return ok;
}

static void release(download *self) {
  ferry_event_release(self->event);
  ferry_buffer_release(self->buffer);
  fy_values_release(&self->outputs);
  PyMem_Free(self->regions);
  Py_XDECREF(self->owners);
}

// The first device's download runs on this thread, and the others' on their own. Whatever fails,
// nothing is in flight afterwards.
static ferry_error *run(download *all, size_t count) {
  ferry_error *error = NULL;
  for (download *each = all + 1; error == NULL && each < all + count; each++) {
    error = ferry_buffer_download_async(each->buffer, NULL, each->outputs.views,
                                        each->outputs.count, NULL, NULL, NULL, &each->event);
  }
  if (error == NULL && count > 0) {
    error = ferry_buffer_download(all->buffer, NULL, all->outputs.views, all->outputs.count, NULL);
  }
  for (download *each = all + 1; each < all + count && each->event != NULL; each++) {
    ferry_error *own = ferry_event_wait(each->event, FERRY_FOREVER, NULL);
    if (error == NULL) {
      error = own;
    } else {
      ferry_error_destroy(own);
    }
  }
  return error;
}

static PyObject *download_blocks(PyObject *Py_UNUSED(module), PyObject *pairs) {
  size_t count = (size_t)PyTuple_Size(pairs);
  download *all = PyMem_Calloc(count, sizeof *all);
  if (all == NULL) {
    return PyErr_NoMemory();
  }
  bool ok = true;
  size_t prepared = 0;
  for (; ok && prepared < count; prepared++) {
    ok = prepare(&all[prepared], PyTuple_GetItem(pairs, (Py_ssize_t)prepared));
  }
  if (ok) {
    PyThreadState *thread = PyEval_SaveThread();
    ferry_error *error = run(all, count);
    PyEval_RestoreThread(thread);
    ok = fy_check(error);
  }
  while (prepared > 0) {
    release(&all[--prepared]);
  }
  PyMem_Free(all);
  return fy_none_if(ok);
}

bool fy_dlpack_blocks_init(PyObject *module) {
  static PyMethodDef functions[] = {
      {"download_blocks", download_blocks, METH_VARARGS,
       "download_blocks($module, /, *devices_and_blocks)\n--\n\n"
       "Fill arrays from dense blocks of tensors that are ready, on all the devices at once."},
      {0},
  };
  return PyModule_AddFunctions(module, functions) == 0;
}
