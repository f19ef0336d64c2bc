#include "dlpack/export.h"

#include <stdlib.h>

#include "device/download.h"
#include "device/upload.h"
#include "runtime/arguments.h"
#include "runtime/errors.h"
#include "values/dlpack_protocol.h"
#include "values/dtypes.h"

// It holds the C buffer and no Python object, so the deleter needs neither GIL nor interpreter.
typedef struct exported_tensor {
  union {
    DLManagedTensorVersioned versioned;
    DLManagedTensor legacy;
  };
  ferry_buffer *buffer; // The one that owns the memory, and not a view of it.
  int64_t dims_then_strides[];
} exported_tensor;

static void destroy(exported_tensor *self) {
  ferry_buffer_release(self->buffer);
  free(self);
}

// A consumer calls the deleter once its last use is queued, which may be long before that has run.
static void take_back(exported_tensor *self) {
  ferry_buffer_mark_exported(self->buffer);
  destroy(self);
}

static void delete_versioned(DLManagedTensorVersioned *tensor) {
  take_back(tensor->manager_ctx);
}

static void delete_legacy(DLManagedTensor *tensor) {
  take_back(tensor->manager_ctx);
}

static void destroy_if_unused(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, FY_CAPSULE) || PyCapsule_IsValid(capsule, FY_LEGACY_CAPSULE)) {
    destroy(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
  }
}

static DLDevice dlpack_device(const fy_device_object *device) {
  if (device->platform == FERRY_PLATFORM_HOST) {
    return (DLDevice){kDLCPU, 0};
  }
  return (DLDevice){device->platform == FERRY_PLATFORM_CUDA ? kDLCUDA : kDLROCM,
                    ferry_device_ordinal(device->device)};
}

PyObject *fy_buffer_dlpack_device(fy_buffer_object *self, PyObject *Py_UNUSED(unused)) {
  DLDevice device = dlpack_device(self->device);
  return Py_BuildValue("(ii)", (int)device.device_type, device.device_id);
}

// Writes the dimensions and then the strides to `numbers`.
static DLTensor describe(const fy_buffer_object *buffer, const ferry_shape *live,
                         const fy_dtype *dtype, int64_t *numbers) {
  int32_t rank = ferry_shape_rank(live);
  DLTensor tensor = {
      .data = ferry_buffer_leaves(buffer->buffer)->data,
      .device = dlpack_device(buffer->device),
      .ndim = rank,
      .dtype = {(uint8_t)dtype->dlpack_code, fy_dtype_dlpack_bits(dtype), 1},
      .shape = numbers,
      .strides = numbers + rank,
  };
  bool is_padded = ferry_buffer_leaves(buffer->buffer)->padded_sizes != NULL;
  const int64_t *extents = ferry_shape_dims(is_padded ? ferry_buffer_shape(buffer->buffer) : live);
  int64_t stride = 1;
  for (int32_t i = 0; i < rank; i++) {
    int64_t axis = ferry_shape_minor_to_major(live)[i];
    tensor.shape[axis] = ferry_shape_dims(live)[axis];
    tensor.strides[axis] = stride;
    if (__builtin_mul_overflow(stride, extents[axis] ? extents[axis] : 1, &stride)) {
      stride = 1; // Only an empty array can get here, and any strides will do for it.
    }
  }
  return tensor;
}

static bool check_dtype(const fy_dtype *dtype, bool is_versioned) {
  if (dtype->dlpack_code == FY_NO_DLPACK_CODE) {
    return fy_refuse_sharing("DLPack has no code for %s; share a view of bytes instead",
                             dtype->name);
  }
  return is_versioned || !fy_dtype_is_padded(dtype) ||
         fy_refuse_sharing("the %s elements take a byte each, which only DLPack 1 can say; share a "
                           "view of bytes instead",
                           dtype->name);
}

static PyObject *make_capsule(fy_buffer_object *buffer, const ferry_shape *live, bool is_versioned,
                              uint64_t flags) {
  const fy_dtype *dtype = fy_dtype_of_type(ferry_shape_type(live));
  if (dtype == NULL || !check_dtype(dtype, is_versioned)) {
    return NULL;
  }
  flags |= fy_dtype_is_padded(dtype) ? DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED : 0;
  exported_tensor *self =
      malloc(sizeof *self + 2 * (size_t)ferry_shape_rank(live) * sizeof(int64_t));
  if (self == NULL) {
    return PyErr_NoMemory();
  }
  self->buffer = ferry_buffer_retain(buffer->base);
  DLTensor tensor = describe(buffer, live, dtype, self->dims_then_strides);
  if (is_versioned) {
    self->versioned = (DLManagedTensorVersioned){
        {FY_DLPACK_MAJOR, FY_DLPACK_MINOR}, self, delete_versioned, flags, tensor};
  } else {
    self->legacy = (DLManagedTensor){tensor, self, delete_legacy};
  }
  PyObject *capsule =
      PyCapsule_New(self, is_versioned ? FY_CAPSULE : FY_LEGACY_CAPSULE, destroy_if_unused);
  if (capsule == NULL) {
    destroy(self);
  }
  return capsule;
}

static PyObject *share(fy_buffer_object *buffer, bool is_versioned, uint64_t flags) {
  int32_t bits = ferry_type_bits(ferry_shape_type(ferry_buffer_shape(buffer->buffer)));
  if (bits < 8 && buffer->device->subbyte_order != FERRY_SUBBYTE_LSB) {
    fy_refuse_sharing("DLPack has no sub-byte order 'msb'; share a view of bytes instead");
    return NULL;
  }
  if (buffer->is_read_only && !is_versioned) {
    fy_refuse_sharing("the memory is read-only, which only DLPack 1 can say; pass copy=True");
    return NULL;
  }
  flags |= buffer->is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  ferry_shape *live = fy_buffer_live_shape(buffer);
  PyObject *capsule = live ? make_capsule(buffer, live, is_versioned, flags) : NULL;
  ferry_shape_release(live);
  return capsule;
}

static PyObject *share_copy(fy_buffer_object *buffer, DLDevice target, bool is_versioned) {
  ferry_platform platform = fy_platform_of_dlpack((int)target.device_type);
  if (platform == 0) {
    fy_refuse_sharing("ferry cannot reach DLPack's device type %d", (int)target.device_type);
    return NULL;
  }
  fy_device_object *device = fy_device_shared(platform, target.device_id);
  PyObject *value = device ? fy_download(buffer, Py_None) : NULL;
  fy_buffer_object *copy = value ? fy_upload(device, value, Py_None, false) : NULL;
  PyObject *capsule = copy ? share(copy, is_versioned, DLPACK_FLAG_BITMASK_IS_COPIED) : NULL;
  Py_XDECREF((PyObject *)copy);
  Py_XDECREF(value);
  Py_XDECREF((PyObject *)device);
  return capsule;
}

static bool parse_pair(PyObject *pair, const char *name, int *out_first, int *out_second) {
  return pair == Py_None || PyArg_Parse(pair, "(ii)", out_first, out_second) ||
         fy_blame("%s", name);
}

static PyObject *export_buffer(fy_buffer_object *self, PyObject *stream, PyObject *max_version,
                               PyObject *dl_device, PyObject *copy) {
  DLDevice own = dlpack_device(self->device);
  int major = 0;
  int minor = 0;
  int type = (int)own.device_type;
  int id = own.device_id;
  bool must_copy;
  if (!parse_pair(max_version, "max_version", &major, &minor) ||
      !parse_pair(dl_device, "dl_device", &type, &id) || !fy_parse_flag(copy, "copy", &must_copy)) {
    return NULL;
  }
  if (ferry_type_bits(ferry_shape_type(ferry_buffer_shape(self->buffer))) == 0) {
    fy_refuse_sharing("DLPack shares one array, which %R is not", self);
    return NULL;
  }
  bool is_versioned = major >= FY_DLPACK_MAJOR;
  if (type == (int)own.device_type && id == own.device_id && !must_copy) {
    return fy_lease_make_ready(self->lease, stream) ? share(self, is_versioned, 0) : NULL;
  }
  if (copy != Py_None && !must_copy) {
    fy_refuse_sharing("%R cannot reach dl_device %R without a copy", self, dl_device);
    return NULL;
  }
  return share_copy(self, (DLDevice){(DLDeviceType)type, id}, is_versioned);
}

// Only a program's memory needs `stream`: any other value is complete before the capsule is made.
PyObject *fy_buffer_dlpack(fy_buffer_object *self, PyObject *args, PyObject *kwargs) {
  static char *names[] = {"stream", "max_version", "dl_device", "copy", NULL};
  PyObject *stream = Py_None;
  PyObject *max_version = Py_None;
  PyObject *dl_device = Py_None;
  PyObject *copy = Py_None;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|$OOOO:__dlpack__", names, &stream, &max_version,
                                   &dl_device, &copy)) {
    return NULL;
  }
  return fy_blame_if_null(export_buffer(self, stream, max_version, dl_device, copy), "__dlpack__");
}
