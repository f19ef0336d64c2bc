#include "values/dlpack_tensor.h"

#include "runtime/errors.h"
#include "runtime/owner.h"
#include "values/arrays.h"
#include "values/dlpack_protocol.h"

bool fy_tensor_locate(PyObject *producer, ferry_platform *out_platform, int32_t *out_ordinal) {
  PyObject *pair = PyObject_CallMethod(producer, "__dlpack_device__", NULL);
  int type;
  bool ok = pair != NULL && PyArg_Parse(pair, "(ii)", &type, out_ordinal);
  Py_XDECREF(pair);
  if (!ok) {
    return false;
  }
  *out_platform = fy_platform_of_dlpack(type);
  if (*out_platform == FERRY_PLATFORM_HOST) {
    *out_ordinal = 0;
  }
  return *out_platform != 0 ||
         fy_refuse_sharing("ferry cannot reach DLPack's device type %d", type);
}

static PyObject *call_with(PyObject *method, PyObject *keywords) {
  PyObject *no_arguments = keywords ? PyTuple_New(0) : NULL;
  PyObject *result = no_arguments ? PyObject_Call(method, no_arguments, keywords) : NULL;
  Py_XDECREF(no_arguments);
  Py_XDECREF(keywords);
  return result;
}

// A producer from before DLPack 1 does not know the keyword max_version.
static PyObject *ask_for_capsule(PyObject *producer, ferry_stream *stream) {
  PyObject *method = PyObject_GetAttrString(producer, "__dlpack__");
  if (method == NULL) {
    return NULL;
  }
  PyObject *handle = stream ? PyLong_FromVoidPtr(stream) : Py_NewRef(Py_None);
  PyObject *capsule = call_with(method, Py_BuildValue("{sOs(ii)}", "stream", handle, "max_version",
                                                      FY_DLPACK_MAJOR, FY_DLPACK_MINOR));
  if (capsule == NULL && PyErr_ExceptionMatches(PyExc_TypeError)) {
    PyErr_Clear();
    capsule = call_with(method, Py_BuildValue("{sO}", "stream", handle));
  }
  Py_XDECREF(handle);
  Py_DECREF(method);
  return capsule;
}

static void delete_versioned(void *handle) {
  DLManagedTensorVersioned *managed = handle;
  if (managed->deleter != NULL) {
    managed->deleter(managed);
  }
}

static void delete_legacy(void *handle) {
  DLManagedTensor *managed = handle;
  if (managed->deleter != NULL) {
    managed->deleter(managed);
  }
}

static bool read_tensor(const DLTensor *source, uint64_t flags, fy_tensor *tensor) {
  DLDataType type = source->dtype;
  tensor->dtype = type.lanes == 1 ? fy_dtype_find_dlpack(type.code, type.bits) : NULL;
  if (tensor->dtype == NULL) {
    return fy_refuse_sharing("XLA has no type for DLPack's code %d with %d bits and %d lanes",
                             type.code, type.bits, type.lanes);
  }
  bool is_padded = type.bits < 8 && (flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED);
  if (is_padded != fy_dtype_is_padded(tensor->dtype)) {
    return fy_refuse_sharing(is_padded ? "the %s elements take a byte each, but XLA's are packed"
                                       : "the %s elements are packed, but XLA's take a byte each",
                             tensor->dtype->name);
  }
  if (source->ndim < 0 || source->ndim > FERRY_MAX_RANK) {
    return fy_refuse_sharing("the rank is %d, but the limit is %d", source->ndim, FERRY_MAX_RANK);
  }
  tensor->data = source->data ? (char *)source->data + source->byte_offset : NULL;
  tensor->rank = source->ndim;
  tensor->dims = source->shape;
  tensor->is_read_only = flags & DLPACK_FLAG_BITMASK_READ_ONLY;
  uint64_t row_major_stride = 1;
  for (int32_t axis = tensor->rank - 1; axis >= 0; axis--) {
    tensor->strides[axis] = source->strides ? source->strides[axis] : (int64_t)row_major_stride;
    row_major_stride *= (uint64_t)tensor->dims[axis];
  }
  return true;
}

static bool consume(PyObject *capsule, const char *used_name, void *managed,
                    void (*delete)(void *handle), fy_tensor *tensor) {
  tensor->owner =
      PyCapsule_SetName(capsule, used_name) == 0 ? fy_owner_create(managed, delete, NULL) : NULL;
  return tensor->owner != NULL;
}

// A capsule that is refused stays unused, and so deletes its own tensor.
static bool read_capsule(PyObject *capsule, fy_tensor *tensor) {
  if (PyCapsule_IsValid(capsule, FY_LEGACY_CAPSULE)) {
    DLManagedTensor *managed = PyCapsule_GetPointer(capsule, FY_LEGACY_CAPSULE);
    return read_tensor(&managed->dl_tensor, 0, tensor) &&
           consume(capsule, FY_USED_LEGACY_CAPSULE, managed, delete_legacy, tensor);
  }
  if (!PyCapsule_IsValid(capsule, FY_CAPSULE)) {
    return fy_refuse_sharing("__dlpack__ gave %R, which is not an unused DLPack capsule", capsule);
  }
  DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, FY_CAPSULE);
  if (managed->version.major != FY_DLPACK_MAJOR) {
    return fy_refuse_sharing("the tensor is of DLPack %u, but ferry knows only version %d",
                             managed->version.major, FY_DLPACK_MAJOR);
  }
  return read_tensor(&managed->dl_tensor, managed->flags, tensor) &&
         consume(capsule, FY_USED_CAPSULE, managed, delete_versioned, tensor);
}

bool fy_tensor_take(PyObject *producer, ferry_stream *stream, fy_tensor *out_tensor) {
  PyObject *capsule = ask_for_capsule(producer, stream);
  bool ok = capsule != NULL && read_capsule(capsule, out_tensor);
  Py_XDECREF(capsule);
  return ok;
}

static PyObject *borrow(fy_tensor *tensor) {
  int32_t element_bytes = ferry_type_bits(tensor->dtype->type) / 8;
  if (element_bytes == 0) {
    fy_refuse("the tensor's %s elements are packed; use ferry.from_dlpack(x).get()",
              tensor->dtype->name);
    return NULL;
  }
  for (int32_t axis = 0; axis < tensor->rank; axis++) {
    tensor->strides[axis] *= element_bytes;
  }
  ferry_view view = {tensor->data, (int32_t)tensor->dtype->type, tensor->rank, tensor->dims,
                     tensor->strides};
  return fy_array_borrow(&view, tensor->owner);
}

PyArrayObject *fy_tensor_as_array(PyObject *producer) {
  ferry_platform platform;
  int32_t ordinal;
  if (!fy_tensor_locate(producer, &platform, &ordinal)) {
    return NULL;
  }
  if (platform != FERRY_PLATFORM_HOST) {
    fy_refuse("the value is on %s device %d; copy it to the host, with a Buffer's get() or its own "
              "library's method; from_dlpack makes a Buffer of it without a copy",
              ferry_platform_name(platform), ordinal);
    return NULL;
  }
  fy_tensor tensor;
  if (!fy_tensor_take(producer, NULL, &tensor)) {
    return NULL;
  }
  PyObject *array = borrow(&tensor);
  Py_DECREF(tensor.owner);
  return (PyArrayObject *)array;
}
