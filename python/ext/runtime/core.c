#include "runtime/core.h"

#include <pthread.h>

static PyTypeObject *publish(PyObject *module, PyTypeObject *type) {
  if (type != NULL && PyModule_AddType(module, type) < 0) {
    Py_CLEAR(type);
  }
  return type;
}

PyTypeObject *fy_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject *base) {
  return publish(module, (PyTypeObject *)PyType_FromSpecWithBases(spec, (PyObject *)base));
}

void fy_free_object(void *object) {
  PyTypeObject *type = Py_TYPE((PyObject *)object);
  freefunc free_memory = (freefunc)PyType_GetSlot(type, Py_tp_free);
  free_memory(object);
  Py_DECREF((PyObject *)type);
}

bool fy_run_at_exit(PyMethodDef *hook) {
  PyObject *atexit = PyImport_ImportModule("atexit");
  PyObject *result =
      atexit ? PyObject_CallMethod(atexit, "register", "(N)", PyCFunction_New(hook, NULL)) : NULL;
  Py_XDECREF(atexit);
  Py_XDECREF(result);
  return result != NULL;
}

bool fy_run_after_fork(void (*hook)(void)) {
  return pthread_atfork(NULL, NULL, hook) == 0 || PyErr_NoMemory() != NULL;
}

PyObject *fy_tuple_of_ints(const int64_t *numbers, size_t count) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple != NULL && i < count; i++) {
    PyObject *number = PyLong_FromLongLong(numbers[i]);
    if (number == NULL || PyTuple_SetItem(tuple, (Py_ssize_t)i, number) < 0) {
      Py_CLEAR(tuple);
    }
  }
  return tuple;
}

PyTypeObject *fy_add_counters_type(PyObject *module, PyStructSequence_Desc *description) {
  return publish(module, PyStructSequence_NewType(description));
}

PyObject *fy_counters(PyTypeObject *type, const uint64_t *counters, size_t count) {
  PyObject *result = PyStructSequence_New(type);
  for (size_t i = 0; result != NULL && i < count; i++) {
    PyObject *number = PyLong_FromUnsignedLongLong(counters[i]);
    if (number == NULL) {
      Py_CLEAR(result);
    } else {
      PyStructSequence_SetItem(result, (Py_ssize_t)i, number);
    }
  }
  return result;
}
