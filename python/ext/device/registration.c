#include "device/registration.h"

#include "runtime/errors.h"
#include "runtime/pending.h"
#include "values/conversion.h"
#include "values/dlpack_tensor.h"

typedef struct pinned_memory {
  ferry_registration *registration;
  PyObject *array; // Keeps the memory mapped.
  struct pinned_memory *next_retired;
} pinned_memory;

typedef struct registration_object {
  PyObject ob_base;
  pinned_memory *memory; // Null once it is closed.
  fy_device_object *device;
  Py_ssize_t bytes;
} registration_object;

static PyTypeObject *registration_type;
static pinned_memory *retired; // Guarded by the GIL.

static void retire(pinned_memory *memory) {
  memory->next_retired = retired;
  retired = memory;
}

// Frees `memory` unless it fails.
static ferry_error *unpin(pinned_memory *memory) {
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = ferry_pinned_unregister(memory->registration);
  PyEval_RestoreThread(thread);
  if (error == NULL) {
    Py_DECREF(memory->array);
    PyMem_Free(memory);
  }
  return error;
}

void fy_close_retired_registrations(void) {
  pinned_memory *rest = retired;
  retired = NULL;
  while (rest != NULL) {
    pinned_memory *memory = rest;
    rest = memory->next_retired;
    ferry_error *refusal = unpin(memory);
    if (refusal != NULL) {
      retire(memory);
    }
    ferry_error_destroy(refusal);
  }
}

static bool check_on_host(PyObject *memory) {
  if (PyArray_Check(memory) || !PyObject_HasAttrString(memory, "__dlpack_device__")) {
    return true;
  }
  ferry_platform platform;
  int32_t ordinal;
  return fy_tensor_locate(memory, &platform, &ordinal) &&
         (platform == FERRY_PLATFORM_HOST ||
          fy_refuse("the value is on %s device %d, but only host memory can be pinned; pin the "
                    "array that it is copied from or to",
                    ferry_platform_name(platform), ordinal));
}

// NumPy hides why an object, such as a closed mmap, does not give its buffer.
static bool check_buffer(PyObject *memory) {
  if (!PyObject_CheckBuffer(memory)) {
    return true;
  }
  PyObject *view = PyMemoryView_FromObject(memory);
  Py_XDECREF(view);
  return view != NULL;
}

static PyArrayObject *array_over(PyObject *memory) {
  PyArrayObject *array = check_on_host(memory) ? fy_as_array(memory) : NULL;
  if (array == NULL) {
    return NULL;
  }
  bool is_copy = PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA) && Py_REFCNT((PyObject *)array) == 1;
  if (!is_copy && !PyDataType_REFCHK(PyArray_DESCR(array))) {
    return array;
  }
  if (!is_copy) {
    fy_refuse("an array of dtype %S holds only pointers; convert it to numbers with astype",
              PyArray_DESCR(array));
  } else if (check_buffer(memory)) {
    fy_refuse("a %R has no plain memory to pin; pass an array, a CPU tensor, or a buffer such as "
              "an mmap or a SharedMemory's buf",
              (PyObject *)Py_TYPE(memory));
  }
  Py_DECREF((PyObject *)array);
  return NULL;
}

// The bytes from the lowest element to the highest.
static Py_ssize_t measure_span(PyArrayObject *array, const char **out_first) {
  *out_first = PyArray_DATA(array);
  if (PyArray_SIZE(array) == 0) {
    return 0;
  }
  Py_ssize_t bytes = PyArray_ITEMSIZE(array);
  for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
    Py_ssize_t reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
    *out_first += reach < 0 ? reach : 0;
    bytes += reach < 0 ? -reach : reach;
  }
  return bytes;
}

static bool open_registration(registration_object *self, PyArrayObject *array) {
  pinned_memory *memory = PyMem_Malloc(sizeof *memory);
  if (memory == NULL) {
    PyErr_NoMemory();
    return false;
  }
  const char *first;
  self->bytes = measure_span(array, &first);
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = ferry_pinned_register(self->device->device, first, (size_t)self->bytes,
                                             &memory->registration);
  PyEval_RestoreThread(thread);
  if (!fy_check(error)) {
    PyMem_Free(memory);
    return false;
  }
  memory->array = Py_NewRef((PyObject *)array);
  self->memory = memory;
  return true;
}

PyObject *fy_device_pin(fy_device_object *self, PyObject *memory) {
  fy_close_retired_registrations();
  PyArrayObject *array = array_over(memory);
  registration_object *result =
      array ? (registration_object *)PyType_GenericAlloc(registration_type, 0) : NULL;
  if (result != NULL) {
    result->device = (fy_device_object *)Py_NewRef((PyObject *)self);
    if (!open_registration(result, array)) {
      Py_CLEAR(result);
    }
  }
  Py_XDECREF((PyObject *)array);
  return fy_blame_if_null((PyObject *)result, "pin");
}

static PyObject *registration_close(registration_object *self, PyObject *Py_UNUSED(args)) {
  // Another thread may call this too while the GIL is released.
  pinned_memory *memory = self->memory;
  self->memory = NULL;
  ferry_error *error = memory ? unpin(memory) : NULL;
  if (error != NULL) {
    self->memory = memory;
  }
  // Lent arrays whose copies have just ended would otherwise keep an mmap from being closed.
  fy_pending_run();
  return fy_none_if(fy_check(error));
}

static PyObject *registration_enter(registration_object *self, PyObject *Py_UNUSED(unused)) {
  if (self->memory == NULL) {
    fy_raise(FERRY_OUT_OF_RANGE, "the registration is closed; call pin again for a new one");
    return NULL;
  }
  return Py_NewRef((PyObject *)self);
}

static void registration_dealloc(registration_object *self) {
  if (self->memory != NULL) {
    retire(self->memory);
  }
  Py_DECREF((PyObject *)self->device);
  fy_free_object(self);
}

static PyObject *get_closed(registration_object *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(self->memory == NULL);
}

static PyMethodDef methods[] = {
    {"close", FY_METHOD(registration_close), METH_NOARGS,
     "close($self, /)\n--\n\n"
     "Wait for ferry's copies of the memory and unpin it, which can wait for the whole device."},
    {"__enter__", FY_METHOD(registration_enter), METH_NOARGS, "__enter__($self, /)\n--\n\n"},
    {"__exit__", FY_METHOD(registration_close), METH_VARARGS, "__exit__($self, /, *args)\n--\n\n"},
    {0},
};

static PyGetSetDef properties[] = {
    {"closed", (getter)get_closed, .doc = "Whether it has been closed."},
    {0},
};

static PyMemberDef members[] = {
    {"nbytes", T_PYSSIZET, offsetof(registration_object, bytes), READONLY,
     "The size of the range."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "Keeps memory pinned, and alive, until it is closed."},
    {Py_tp_dealloc, registration_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_tp_members, members},
    {0},
};

bool fy_registration_init(PyObject *module) {
  static PyType_Spec spec = {"ferry.Registration", sizeof(registration_object), 0,
                             Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  registration_type = fy_add_type(module, &spec, NULL);
  return registration_type != NULL;
}
