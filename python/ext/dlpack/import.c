#include "dlpack/import.h"

#include "device/buffer.h"
#include "runtime/errors.h"
#include "runtime/pending.h"
#include "values/arrays.h"

// For each GPU, the handle of the stream that producers make their memory ready on. The devices are
// the shared managers', so both last as long as the process.
static PyObject *streams;

static ferry_stream *stream_of(fy_device_object *device) {
  PyObject *handle = PyDict_GetItem(streams, (PyObject *)device);
  if (handle != NULL) {
    return PyLong_AsVoidPtr(handle);
  }
  ferry_stream *stream;
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = ferry_stream_create(device->device, &stream);
  PyEval_RestoreThread(thread);
  handle = fy_check(error) ? PyLong_FromVoidPtr(stream) : NULL;
  bool ok = handle != NULL && PyDict_SetItem(streams, (PyObject *)device, handle) == 0;
  Py_XDECREF(handle);
  return ok ? stream : NULL;
}

ferry_stream *fy_dlpack_stream(ferry_platform platform, int32_t ordinal) {
  fy_device_object *device = fy_device_shared(platform, ordinal);
  ferry_stream *stream = device ? stream_of(device) : NULL;
  Py_XDECREF((PyObject *)device);
  return stream;
}

static bool is_empty(const fy_tensor *tensor) {
  for (int32_t axis = 0; axis < tensor->rank; axis++) {
    if (tensor->dims[axis] == 0) {
      return true;
    }
  }
  return false;
}

// Returns the last axis not yet `placed` that continues a dense block of `stride` elements.
// Choosing the last gives row-major order where the strides leave a choice, as for axes of one
// element.
static int32_t next_axis(const fy_tensor *tensor, uint64_t placed, int64_t stride, bool any) {
  for (int32_t axis = tensor->rank - 1; axis >= 0; axis--) {
    bool fits = any || tensor->dims[axis] == 1 || tensor->strides[axis] == stride;
    if (fits && !(placed >> axis & 1)) {
      return axis;
    }
  }
  return -1;
}

static bool find_layout(const fy_tensor *tensor, int64_t *minor_to_major) {
  bool any = is_empty(tensor);
  uint64_t placed = 0;
  uint64_t stride = 1;
  for (int32_t i = 0; i < tensor->rank; i++) {
    int32_t axis = next_axis(tensor, placed, (int64_t)stride, any);
    if (axis < 0) {
      return fy_refuse_sharing("the strides have gaps, repeats or reversals, but XLA's arrays are "
                               "dense; make it contiguous, or copy it with Device.put");
    }
    minor_to_major[i] = axis;
    placed |= UINT64_C(1) << axis;
    stride *= (uint64_t)tensor->dims[axis];
  }
  return true;
}

ferry_shape *fy_dlpack_shape(const fy_tensor *tensor) {
  int64_t minor_to_major[FERRY_MAX_RANK];
  int32_t bits = ferry_type_bits(tensor->dtype->type);
  ferry_array_options options = {.struct_size = sizeof options,
                                 .minor_to_major = minor_to_major,
                                 .element_bits = bits < 8 ? bits : 0};
  ferry_shape *shape = NULL;
  bool ok = find_layout(tensor, minor_to_major) &&
            fy_check(ferry_shape_create_array(tensor->dtype->type, tensor->rank, tensor->dims,
                                              &options, &shape));
  return ok ? shape : NULL;
}

// The producer's deleter may take the GIL, so the thread that releases the buffer last defers the
// decref that calls it.
static fy_buffer_object *wrap(fy_device_object *device, const fy_tensor *tensor) {
  ferry_shape *shape = fy_dlpack_shape(tensor);
  fy_decref *decref = shape ? fy_decref_prepare(Py_NewRef(tensor->owner)) : NULL;
  fy_buffer_object *buffer = NULL;
  if (decref != NULL) {
    ferry_region region = {tensor->data, (size_t)ferry_shape_device_bytes(shape, 0), NULL};
    buffer = fy_buffer_wrap(device, shape, region, fy_decref_defer, decref);
  }
  ferry_shape_release(shape);
  return buffer;
}

// Downloading one byte on the stream gives an event that ends after the producer's work. Unlike a
// wait for the stream itself, a wait for the event can be made later, and can answer Ctrl-C.
static bool follow_stream(fy_buffer_object *buffer, ferry_stream *stream) {
  PyObject *first = PyObject_CallMethod((PyObject *)buffer, "view", "s", "u8[]");
  PyArrayObject *byte = first ? fy_array_empty(FERRY_TYPE_U8, 0, NULL) : NULL;
  fy_decref *decref = byte ? fy_decref_prepare((PyObject *)byte) : NULL;
  bool ok = decref != NULL;
  if (ok) {
    ferry_view view = {.data = PyArray_DATA(byte), .type = FERRY_TYPE_U8};
    PyThreadState *thread = PyEval_SaveThread();
    ferry_error *error =
        ferry_buffer_download_async(((fy_buffer_object *)first)->buffer, stream, &view, 1, NULL,
                                    fy_decref_on_completion, decref, &buffer->filling);
    PyEval_RestoreThread(thread);
    ok = fy_check(error);
    fy_decref_defer(ok ? NULL : decref);
  }
  Py_XDECREF(first);
  return ok;
}

static fy_buffer_object *import_on(fy_device_object *device, PyObject *producer) {
  bool is_gpu = device->platform != FERRY_PLATFORM_HOST;
  ferry_stream *stream = is_gpu ? stream_of(device) : NULL;
  fy_tensor tensor;
  if ((is_gpu && stream == NULL) || !fy_tensor_take(producer, stream, &tensor)) {
    return NULL;
  }
  fy_buffer_object *buffer = wrap(device, &tensor);
  if (buffer != NULL) {
    buffer->is_read_only = tensor.is_read_only;
    if (is_gpu && !is_empty(&tensor) && !follow_stream(buffer, stream)) {
      Py_CLEAR(buffer);
    }
  }
  Py_DECREF(tensor.owner);
  return buffer;
}

static PyObject *from_dlpack(PyObject *Py_UNUSED(module), PyObject *producer) {
  ferry_platform platform;
  int32_t ordinal;
  fy_device_object *device =
      fy_tensor_locate(producer, &platform, &ordinal) ? fy_device_shared(platform, ordinal) : NULL;
  fy_buffer_object *buffer = device ? import_on(device, producer) : NULL;
  Py_XDECREF((PyObject *)device);
  return fy_blame_if_null((PyObject *)buffer, "from_dlpack");
}

bool fy_dlpack_import_init(PyObject *module) {
  static PyMethodDef functions[] = {
      {"from_dlpack", from_dlpack, METH_O,
       "from_dlpack($module, x, /)\n--\n\n"
       "A buffer over the memory of another framework's dense array."},
      {0},
  };
  streams = PyDict_New();
  return streams != NULL && PyModule_AddFunctions(module, functions) == 0;
}
