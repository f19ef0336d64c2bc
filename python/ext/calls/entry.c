#include "calls/entry.h"

#include <stdatomic.h>

#include "runtime/errors.h"
#include "runtime/wait.h"

// Python ends a thread that wants the GIL while it is finalizing, and XLA's threads abort on that.
static atomic_bool exiting;
static atomic_int threads_inside;

static void count_thread_out(void) {
  if (atomic_fetch_sub(&threads_inside, 1) == 1 && atomic_load(&exiting)) {
    fy_pywait_recheck_all();
  }
}

ferry_error *fy_enter_python(PyGILState_STATE *out_state) {
  atomic_fetch_add(&threads_inside, 1);
  if (atomic_load(&exiting)) {
    count_thread_out();
    return ferry_error_create(FERRY_CANCELLED, "Python is exiting");
  }
  // Making and deleting a thread state costs many times a whole call. So a new thread makes one
  // PyGILState_Ensure that it never releases. Little leaks, because XLA's threads and ferry's last
  // as long as their devices.
  if (PyGILState_GetThisThreadState() == NULL) {
    PyGILState_Ensure();
    PyEval_SaveThread();
  }
  *out_state = PyGILState_Ensure();
  return NULL;
}

void fy_leave_python(PyGILState_STATE state) {
  PyGILState_Release(state);
  count_thread_out();
}

static PyObject *join_lines(PyObject *lines) {
  PyObject *nothing = lines ? PyUnicode_FromString("") : NULL;
  PyObject *text = nothing ? PyUnicode_Join(nothing, lines) : NULL;
  Py_XDECREF(nothing);
  Py_XDECREF(lines);
  return text;
}

// The message comes first as well as last, because a long error may be truncated later.
static PyObject *describe(fy_exception raised) {
  if (raised.traceback == NULL) {
    return PyObject_Str(raised.value);
  }
  PyObject *module = PyImport_ImportModule("traceback");
  PyObject *message =
      module ? join_lines(PyObject_CallMethod(module, "format_exception_only", "(O)", raised.value))
             : NULL;
  PyObject *trace =
      message ? join_lines(PyObject_CallMethod(module, "format_exception", "OOO", raised.class,
                                               raised.value, raised.traceback))
              : NULL;
  PyObject *text = trace ? PyUnicode_Concat(message, trace) : NULL;
  Py_XDECREF(trace);
  Py_XDECREF(message);
  Py_XDECREF(module);
  return text;
}

// Takes `text`, which is null if making it failed.
static PyObject *encode(PyObject *text) {
  PyObject *escaped = text ? PyObject_CallMethod(text, "replace", "Cs", 0, "\\0") : NULL;
  PyObject *bytes = escaped ? PyUnicode_AsEncodedString(escaped, NULL, "backslashreplace") : NULL;
  Py_XDECREF(escaped);
  Py_XDECREF(text);
  return bytes;
}

ferry_error *fy_error_of_exception(ferry_code code) {
  fy_exception raised = fy_exception_set_aside();
  PyErr_NormalizeException(&raised.class, &raised.value, &raised.traceback);
  PyObject *bytes = encode(describe(raised));
  PyErr_Clear();
  ferry_error *error = ferry_error_create(
      code, bytes ? PyBytes_AsString(bytes) : "it raised an exception that could not be printed");
  Py_XDECREF(bytes);
  Py_XDECREF(raised.class);
  Py_XDECREF(raised.value);
  Py_XDECREF(raised.traceback);
  return error;
}

static bool have_all_left(const void *Py_UNUSED(context)) {
  return atomic_load(&threads_inside) == 0;
}

static PyObject *close_entry(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(unused)) {
  atomic_store(&exiting, true);
  if (have_all_left(NULL)) {
    return fy_none_if(true);
  }
  fy_pywait wait = {.should_end = have_all_left};
  ferry_error *error = fy_sleep(FERRY_FOREVER, fy_pywait_begin(&wait));
  return fy_none_if(fy_pywait_end(&wait, error));
}

static void forget_other_threads(void) {
  atomic_store(&threads_inside, 0);
}

bool fy_entry_init(void) {
  static PyMethodDef hook = {"close_entry", close_entry, METH_NOARGS, NULL};
  return fy_run_after_fork(forget_other_threads) && fy_run_at_exit(&hook);
}
