// Taking a tensor from a DLPack producer.
#ifndef FY_EXT_VALUES_DLPACK_TENSOR_H
#define FY_EXT_VALUES_DLPACK_TENSOR_H

#include "values/dtypes.h"

typedef struct fy_tensor {
  PyObject *owner; // The caller's reference. It keeps `data` and `dims` valid.
  void *data;
  const fy_dtype *dtype; // Packed, if it is a sub-byte type.
  int32_t rank;
  const int64_t *dims;
  int64_t strides[FERRY_MAX_RANK]; // In elements.
  bool is_read_only;
} fy_tensor;

// Finds where the producer's memory is. Host memory is on device 0.
bool fy_tensor_locate(PyObject *producer, ferry_platform *out_platform, int32_t *out_ordinal);

// Takes the producer's tensor. Its memory is ready for work queued afterwards on `stream`, which is
// null for host memory.
bool fy_tensor_take(PyObject *producer, ferry_stream *stream, fy_tensor *out_tensor);

// An array over a producer's host memory.
PyArrayObject *fy_tensor_as_array(PyObject *producer);

#endif
