#include "feeds/device_item.h"

#include <stdlib.h>

#include "device/buffer.h"
#include "dlpack/import.h"
#include "runtime/errors.h"
#include "values/dlpack_tensor.h"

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

static bool is_here(const fy_device_item *item, ferry_platform platform, int32_t ordinal) {
  return platform == item->device->platform &&
         ordinal == ferry_device_ordinal(item->device->device);
}

// It goes round DLPack, which would keep the memory from reuse until the whole device had caught
// up.
static fy_leaf_place offer_buffer(fy_device_item *item, size_t index, fy_buffer_object *buffer) {
  if (!is_here(item, buffer->device->platform, ferry_device_ordinal(buffer->device->device))) {
    return FY_LEAF_ELSEWHERE;
  }
  const ferry_shape *leaf = ferry_shape_leaf(item->shape, index);
  const ferry_shape *own = ferry_buffer_shape(buffer->buffer);
  if (ferry_shape_dynamic_axes(leaf) != 0 || ferry_shape_dynamic_axes(own) != 0 ||
      !has_elements(leaf, ferry_shape_type(own), ferry_shape_rank(own), ferry_shape_dims(own))) {
    return FY_LEAF_UNFIT;
  }
  int64_t strides[FERRY_MAX_RANK];
  find_strides(own, strides);
  bool is_packed = ferry_type_bits(ferry_shape_type(leaf)) < 8;
  if (!has_layout(leaf, strides) ||
      (is_packed && buffer->device->subbyte_order != item->device->subbyte_order)) {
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

static fy_leaf_place offer_tensor(fy_device_item *item, size_t index, PyObject *producer) {
  ferry_platform platform;
  int32_t ordinal;
  if (!fy_tensor_locate(producer, &platform, &ordinal)) {
    return forget_refusal();
  }
  if (!is_here(item, platform, ordinal)) {
    return FY_LEAF_ELSEWHERE;
  }
  // Libraries disagree on how elements share a byte, and a bounded leaf needs padding and sizes.
  const ferry_shape *leaf = ferry_shape_leaf(item->shape, index);
  if (ferry_shape_dynamic_axes(leaf) != 0 || ferry_type_bits(ferry_shape_type(leaf)) < 8) {
    return FY_LEAF_UNFIT;
  }
  ferry_stream *stream = item->stream ? item->stream : fy_dlpack_stream(platform, ordinal);
  if (stream == NULL) {
    return FY_LEAF_FAILED;
  }
  fy_tensor tensor;
  if (!fy_tensor_take(producer, stream, &tensor)) {
    return forget_refusal();
  }
  fy_leaf_place place = FY_LEAF_UNFIT;
  if (has_elements(leaf, tensor.dtype->type, tensor.rank, tensor.dims) &&
      has_layout(leaf, tensor.strides)) {
    item->stream = stream;
    place = take(item, index, tensor.owner, tensor.data);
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
