#include "feeds/device_item.h"

#include <stdlib.h>

#include "device/buffer.h"
#include "dlpack/import.h"
#include "runtime/errors.h"
#include "values/dlpack_tensor.h"
#include "values/shape.h"

#define COPY_TO_HOST "copy it to the host, with a Buffer's get() or its own library's method"

static bool has_elements(const ferry_shape *leaf, ferry_type type, int32_t rank,
                         const int64_t *dims) {
  if (type != ferry_shape_type(leaf) || rank != ferry_shape_rank(leaf)) {
    return false;
  }
  while (--rank >= 0 && dims[rank] == ferry_shape_dims(leaf)[rank]) {
  }
  return rank < 0;
}

static void find_strides(const ferry_shape *array, int64_t *out_strides) {
  uint64_t stride = 1;
  for (int32_t i = 0; i < ferry_shape_rank(array); i++) {
    int64_t axis = ferry_shape_minor_to_major(array)[i];
    out_strides[axis] = (int64_t)stride;
    stride *= (uint64_t)ferry_shape_dims(array)[axis];
  }
}

// The strides count elements. Those of an empty array, or of an axis of one element, mean nothing.
static bool has_layout(const ferry_shape *leaf, const int64_t *strides) {
  int64_t wanted[FERRY_MAX_RANK];
  find_strides(leaf, wanted);
  for (int32_t axis = 0; axis < ferry_shape_rank(leaf); axis++) {
    if (strides[axis] != wanted[axis] && ferry_shape_dims(leaf)[axis] != 1) {
      return ferry_shape_device_bytes(leaf, 0) == 0;
    }
  }
  return true;
}

static bool has_shape(const ferry_shape *leaf, const ferry_shape *own) {
  if (ferry_shape_dynamic_axes(own) != 0 ||
      !has_elements(leaf, ferry_shape_type(own), ferry_shape_rank(own), ferry_shape_dims(own))) {
    return false;
  }
  int64_t strides[FERRY_MAX_RANK];
  find_strides(own, strides);
  return has_layout(leaf, strides);
}

static bool is_packed(const ferry_shape *leaf) {
  return ferry_type_bits(ferry_shape_type(leaf)) < 8;
}

static fy_leaf_place take(fy_device_item *item, size_t index, PyObject *owner, void *data) {
  if (item->regions == NULL) {
    size_t count = ferry_shape_leaf_count(item->shape);
    item->regions = PyMem_Calloc(count, sizeof(ferry_region) + sizeof(PyObject *));
    if (item->regions == NULL) {
      PyErr_NoMemory();
      return FY_LEAF_FAILED;
    }
    item->owners = (PyObject **)(item->regions + count);
  }
  size_t bytes = (size_t)ferry_shape_device_bytes(ferry_shape_leaf(item->shape, index), 0);
  item->regions[index] = (ferry_region){data, bytes, NULL};
  item->owners[index] = Py_NewRef(owner);
  return FY_LEAF_TAKEN;
}

static bool check_device(const fy_device_item *item, ferry_platform platform, int32_t ordinal) {
  int32_t own_ordinal = ferry_device_ordinal(item->device->device);
  return (platform == item->device->platform && ordinal == own_ordinal) ||
         fy_refuse("the value is on %s device %d, but the queue is on %s device %d; make it on "
                   "that device, or " COPY_TO_HOST,
                   ferry_platform_name(platform), ordinal,
                   ferry_platform_name(item->device->platform), own_ordinal);
}

// The format's one %U is the leaf's shape.
static bool refuse_leaf(const char *format, const ferry_shape *leaf) {
  return fy_refuse_shape(format, leaf, Py_None);
}

// A bounded leaf needs padding and sizes.
static bool check_static(const ferry_shape *leaf) {
  return ferry_shape_dynamic_axes(leaf) == 0 ||
         refuse_leaf("%U has bounds, so it cannot take a value on a GPU; " COPY_TO_HOST, leaf);
}

// Takes `found`, which describes the value and is null if making it failed.
static fy_leaf_place refuse_mismatch(const ferry_shape *leaf, PyObject *found) {
  if (found == NULL) {
    return FY_LEAF_FAILED;
  }
  fy_refuse_shape("expected %U, but the value on the GPU is %S; give it that shape there or, to "
                  "have its type or layout converted, " COPY_TO_HOST,
                  leaf, found);
  Py_DECREF(found);
  return FY_LEAF_UNFIT;
}

static PyObject *list_of(const int64_t *numbers, int32_t count) {
  PyObject *list = PyList_New(count);
  for (int32_t i = 0; list != NULL && i < count; i++) {
    PyObject *number = PyLong_FromLongLong(numbers[i]);
    if (number == NULL || PyList_SetItem(list, i, number) < 0) {
      Py_CLEAR(list);
    }
  }
  return list;
}

static PyObject *describe_tensor(const fy_tensor *tensor) {
  PyObject *dims = list_of(tensor->dims, tensor->rank);
  PyObject *strides = dims ? list_of(tensor->strides, tensor->rank) : NULL;
  PyObject *text =
      strides ? PyUnicode_FromFormat("%s %S with strides %S", tensor->dtype->name, dims, strides)
              : NULL;
  Py_XDECREF(dims);
  Py_XDECREF(strides);
  return text;
}

// It goes round DLPack, which would keep the memory from reuse until the whole device had caught
// up.
static fy_leaf_place offer_buffer(fy_device_item *item, size_t index, fy_buffer_object *buffer) {
  if (buffer->device->platform == FERRY_PLATFORM_HOST) {
    return FY_LEAF_ELSEWHERE;
  }
  const ferry_shape *leaf = ferry_shape_leaf(item->shape, index);
  if (!check_device(item, buffer->device->platform, ferry_device_ordinal(buffer->device->device)) ||
      !check_static(leaf)) {
    return FY_LEAF_UNFIT;
  }
  const ferry_shape *own = ferry_buffer_shape(buffer->buffer);
  if (!has_shape(leaf, own)) {
    return refuse_mismatch(leaf, fy_shape_text(own));
  }
  if (is_packed(leaf) && buffer->device->subbyte_order != item->device->subbyte_order) {
    refuse_leaf("the value's device packs %U in another order than the queue's; " COPY_TO_HOST,
                leaf);
    return FY_LEAF_UNFIT;
  }
  if (!fy_lease_make_ready(buffer->lease, Py_None) || !fy_buffer_wait(buffer)) {
    return FY_LEAF_FAILED;
  }
  return take(item, index, (PyObject *)buffer, ferry_buffer_leaves(buffer->buffer)->data);
}

// A library refuses to share a sharded or a deleted array, for example. Converting it on the host
// either works or gives a better explanation.
static fy_leaf_place forget_refusal(void) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) {
    return FY_LEAF_FAILED;
  }
  PyErr_Clear();
  return FY_LEAF_ELSEWHERE;
}

// A jax.Array's own wait answers Ctrl-C, which the later wait for the stream cannot.
static bool let_producer_wait(PyObject *producer) {
  if (!PyObject_HasAttrString(producer, "block_until_ready")) {
    return true;
  }
  PyObject *result = PyObject_CallMethod(producer, "block_until_ready", NULL);
  Py_XDECREF(result);
  return result != NULL;
}

static fy_leaf_place offer_tensor(fy_device_item *item, size_t index, PyObject *producer) {
  ferry_platform platform;
  int32_t ordinal;
  if (!fy_tensor_locate(producer, &platform, &ordinal)) {
    return forget_refusal();
  }
  if (platform == FERRY_PLATFORM_HOST) {
    return FY_LEAF_ELSEWHERE;
  }
  const ferry_shape *leaf = ferry_shape_leaf(item->shape, index);
  if (!check_device(item, platform, ordinal) || !check_static(leaf)) {
    return FY_LEAF_UNFIT;
  }
  if (is_packed(leaf)) {
    refuse_leaf("libraries pack %U in different ways, so only a Buffer is taken from a GPU; "
                "copy the value to the host",
                leaf);
    return FY_LEAF_UNFIT;
  }
  ferry_stream *stream = item->stream ? item->stream : fy_dlpack_stream(platform, ordinal);
  if (stream == NULL) {
    return FY_LEAF_FAILED;
  }
  fy_tensor tensor;
  if (!let_producer_wait(producer) || !fy_tensor_take(producer, stream, &tensor)) {
    return forget_refusal();
  }
  fy_leaf_place place;
  if (has_elements(leaf, tensor.dtype->type, tensor.rank, tensor.dims) &&
      has_layout(leaf, tensor.strides)) {
    item->stream = stream;
    place = take(item, index, tensor.owner, tensor.data);
  } else {
    place = refuse_mismatch(leaf, describe_tensor(&tensor));
  }
  Py_DECREF(tensor.owner);
  return place;
}

fy_leaf_place fy_device_item_offer(fy_device_item *item, size_t index, PyObject *value) {
  if (PyArray_Check(value) ||
      ferry_shape_type(ferry_shape_leaf(item->shape, index)) == FERRY_TYPE_TOKEN) {
    return FY_LEAF_ELSEWHERE;
  }
  if (PyObject_TypeCheck(value, fy_buffer_type)) {
    return offer_buffer(item, index, (fy_buffer_object *)value);
  }
  return PyObject_HasAttrString(value, "__dlpack_device__") ? offer_tensor(item, index, value)
                                                            : FY_LEAF_ELSEWHERE;
}

// The rest of the file runs without the GIL, up to fy_device_item_complete.

static ferry_error *allocate_others(fy_device_item *item, size_t count) {
  const ferry_shape **leaves = malloc(count * sizeof(const ferry_shape *));
  if (leaves == NULL) {
    return ferry_error_create(FERRY_RESOURCE_EXHAUSTED, "out of host memory");
  }
  for (size_t i = 0, next = 0; next < count; i++) {
    if (item->owners[i] == NULL) {
      leaves[next++] = ferry_shape_leaf(item->shape, i);
    }
  }
  ferry_shape *shape = NULL;
  ferry_error *error = ferry_shape_create_tuple(leaves, count, &shape);
  error = error ? error : ferry_buffer_allocate(item->device->device, shape, NULL, &item->uploaded);
  ferry_shape_release(shape);
  free(leaves);
  return error;
}

// Programs read a dynamic leaf padded, so its sizes are named apart, though they stay where they
// are.
static ferry_region as_padded(const ferry_shape *leaf, ferry_region region) {
  if (ferry_shape_dynamic_axes(leaf) != 0) {
    region.size_bytes -= (size_t)ferry_shape_rank(leaf) * sizeof(int32_t);
    region.padded_sizes = (char *)region.data + region.size_bytes;
  }
  return region;
}

static ferry_error *upload_others(fy_device_item *item, const fy_values *others) {
  ferry_region *regions = malloc(others->count * sizeof *regions);
  if (regions == NULL) {
    return ferry_error_create(FERRY_RESOURCE_EXHAUSTED, "out of host memory");
  }
  for (size_t i = 0, next = 0; next < others->count; i++) {
    if (item->owners[i] == NULL) {
      ferry_region allocated = ferry_buffer_leaves(item->uploaded)[next];
      regions[next++] = item->regions[i] = as_padded(ferry_shape_leaf(item->shape, i), allocated);
    }
  }
  ferry_buffer *padded = NULL;
  ferry_error *error = ferry_buffer_wrap(item->device->device, ferry_buffer_shape(item->uploaded),
                                         regions, others->count, NULL, &padded);
  error = error ? error : ferry_buffer_upload(padded, NULL, others->views, others->count);
  ferry_buffer_release(padded);
  free(regions);
  return error;
}

bool fy_device_item_complete(fy_device_item *item, const fy_values *others) {
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = NULL;
  if (others->count > 0) {
    error = allocate_others(item, others->count);
    error = error ? error : upload_others(item, others);
  }
  if (error == NULL && item->stream != NULL) {
    error = ferry_stream_synchronize(item->device->device, item->stream);
  }
  PyEval_RestoreThread(thread);
  return fy_check(error);
}

void fy_device_item_release(fy_device_item *item) {
  if (item->regions == NULL) {
    return;
  }
  for (size_t i = 0; i < ferry_shape_leaf_count(item->shape); i++) {
    Py_XDECREF(item->owners[i]);
  }
  PyMem_Free(item->regions);
  ferry_buffer_release(item->uploaded);
}
