// What every file of the extension starts with: Python's limited API, NumPy's and ferry's.
//
// Unless a comment says otherwise, a function here needs the GIL and borrows its arguments, an
// object that it returns is a new reference, and false or null means that an exception is set. A
// function that "takes" an argument owns it from then on, even if it fails.
#ifndef FY_EXT_RUNTIME_CORE_H
#define FY_EXT_RUNTIME_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

// Both versions are pinned. Otherwise newer headers would hide more of the API, and would require a
// newer NumPy at run time.
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_1_25_API_VERSION // Also that of NumPy 1.26.
#define PY_ARRAY_UNIQUE_SYMBOL fy_numpy_api
#ifndef FY_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <stdbool.h>

#include "ferry/ferry.h"

_Static_assert(_Generic((npy_intp)0, int64_t
                        : true, default
                        : false),
               "NumPy's dimensions and strides are handed to ferry as they are");

#define FY_COUNT_OF(array) (sizeof(array) / sizeof *(array))

// Casts a method of any calling convention to the type that method tables hold.
#define FY_METHOD(function) ((PyCFunction)(void (*)(void))(function))

// A shorter copy keeps the GIL, because getting it back from a busy thread takes milliseconds.
enum {
  FY_LONG_COPY_BYTES = 256 << 10
};

// Py_RETURN_NONE takes no reference in the headers of Python 3.12, which is wrong under 3.11.
static inline PyObject *fy_none_if(bool ok) {
  return ok ? Py_NewRef(Py_None) : NULL;
}

// Makes a type and adds it to the module. `base` may be null.
PyTypeObject *fy_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject *base);

// Frees an object and its reference to its type, as the last step of a tp_dealloc.
void fy_free_object(void *object);

// Registers a function of no arguments with `atexit`. `hook` must be static.
bool fy_run_at_exit(PyMethodDef *hook);

// Has the child of every later fork call `hook` before it returns to Python.
bool fy_run_after_fork(void (*hook)(void));

PyObject *fy_tuple_of_ints(const int64_t *numbers, size_t count);

// Makes a named tuple type and adds it to the module.
PyTypeObject *fy_add_counters_type(PyObject *module, PyStructSequence_Desc *description);

// Makes an instance of a type from fy_add_counters_type.
PyObject *fy_counters(PyTypeObject *type, const uint64_t *counters, size_t count);

#endif
