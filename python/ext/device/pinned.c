#include "device/pinned.h"

#include "runtime/arguments.h"
#include "runtime/errors.h"
#include "runtime/owner.h"
#include "runtime/pending.h"

static PyTypeObject *stats_type;

static bool parse_shape(PyObject *shape, int64_t *dims, int32_t *out_rank) {
  if (PySequence_Check(shape)) {
    return fy_parse_dims(shape, "shape", dims, out_rank);
  }
  *out_rank = 1;
  return fy_parse_int(shape, "shape", 0, INT64_MAX, dims);
}

static bool measure(PyArray_Descr *descr, const int64_t *dims, int32_t rank, int64_t *out_bytes) {
  if (PyDataType_REFCHK(descr) || PyDataType_ELSIZE(descr) == 0) {
    return fy_refuse("the dtype %S is not plain bytes of a fixed size", descr);
  }
  *out_bytes = PyDataType_ELSIZE(descr);
  for (int32_t axis = 0; axis < rank; axis++) {
    if (__builtin_mul_overflow(*out_bytes, dims[axis], out_bytes)) {
      return fy_refuse("the array's size is past the limit of 2^63 - 1 bytes");
    }
  }
  return true;
}

static void release_block(void *block) {
  ferry_block_release(block);
}

static PyObject *acquire(fy_device_object *device, size_t bytes, bool is_exported,
                         void **out_data) {
  ferry_block *block;
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = ferry_pinned_acquire_near(device->device, bytes, &block);
  PyEval_RestoreThread(thread);
  fy_pending_run();
  if (!fy_check(error)) {
    return NULL;
  }
  if (is_exported) {
    ferry_block_mark_exported(block);
  }
  *out_data = ferry_block_data(block);
  return fy_owner_create(block, release_block, (PyObject *)device);
}

static PyObject *pinned_array(fy_device_object *device, PyObject *shape, PyArray_Descr *descr,
                              bool is_exported) {
  int64_t dims[FERRY_MAX_RANK];
  int32_t rank;
  int64_t bytes = 0;
  if (!parse_shape(shape, dims, &rank) || !measure(descr, dims, rank, &bytes)) {
    return NULL;
  }
  void *data;
  PyObject *owner = acquire(device, (size_t)bytes, is_exported, &data);
  if (owner == NULL) {
    return NULL;
  }
  Py_INCREF((PyObject *)descr);
  PyObject *array =
      PyArray_NewFromDescr(&PyArray_Type, descr, rank, dims, NULL, data, NPY_ARRAY_CARRAY, NULL);
  if (array != NULL && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0) {
    Py_CLEAR(array);
  }
  Py_DECREF(owner);
  return array;
}

PyObject *fy_device_pinned_empty(fy_device_object *self, PyObject *args, PyObject *kwargs) {
  static char *names[] = {"shape", "dtype", "exported", NULL};
  PyObject *shape;
  PyObject *dtype;
  PyObject *exported = Py_None;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|$O:pinned_empty", names, &shape, &dtype,
                                   &exported)) {
    return NULL;
  }
  bool is_exported;
  PyArray_Descr *descr = NULL;
  bool ok =
      fy_parse_flag(exported, "exported", &is_exported) && PyArray_DescrConverter(dtype, &descr);
  PyObject *array = ok ? pinned_array(self, shape, descr, is_exported) : NULL;
  Py_XDECREF((PyObject *)descr);
  return fy_blame_if_null(array, "pinned_empty");
}

PyObject *fy_device_pinned_stats(fy_device_object *self, PyObject *Py_UNUSED(unused)) {
  ferry_pinned_stats stats = {.struct_size = sizeof stats};
  if (!fy_check(ferry_pinned_get_stats(self->manager, &stats))) {
    return NULL;
  }
  uint64_t counters[] = {
      stats.limit_bytes,      stats.reserved_bytes,     stats.peak_reserved_bytes,
      stats.in_use_bytes,     stats.peak_in_use_bytes,  stats.acquisitions,
      stats.fallbacks,        stats.driver_allocations, stats.pinning_ns,
      stats.registered_bytes,
  };
  return fy_counters(stats_type, counters, FY_COUNT_OF(counters));
}

bool fy_pinned_init(PyObject *module) {
  static PyStructSequence_Field fields[] = {
      {"limit_bytes", "The pool's cap."},
      {"reserved_bytes", "Pinned now, in use or idle."},
      {"peak_reserved_bytes", "The most that has been pinned at once."},
      {"in_use_bytes", "Held by arrays, feeds and copies in flight."},
      {"peak_in_use_bytes", "The most that has been held at once."},
      {"acquisitions", "Blocks handed out."},
      {"fallbacks", "Acquisitions that got unpinned memory."},
      {"driver_allocations", "Slabs pinned so far."},
      {"pinning_ns", "The time that took."},
      {"registered_bytes", "Pinned by Device.pin, outside the pool and its cap."},
      {0},
  };
  // Later fields have only names, so that code which unpacks the tuple keeps working.
  enum {
    TUPLE_LENGTH = 9
  };
  static PyStructSequence_Desc description = {"ferry.PinnedStats", "The counters of a pinned pool.",
                                              fields, TUPLE_LENGTH};
  stats_type = fy_add_counters_type(module, &description);
  return stats_type != NULL;
}
