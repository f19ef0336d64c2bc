#include "runtime/pending.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/errors.h"

// An entry of the list: a reference to drop or, where `object` is null, a warning to log.
struct fy_decref {
  struct fy_decref *next;
  PyObject *object;
  char warning[];
};

static _Atomic(fy_decref *) newest;
static atomic_bool has_warning;
static void (*notify_of_warning)(void);

// What the main thread is to raise. Guarded by the GIL.
static PyObject *exception_to_raise;

// Python's queue of pending calls is short and shared, so ferry has at most one call in it.
static atomic_bool main_thread_is_asked;

// Py_AddPendingCall crashes once the interpreter is gone, so exit waits for the threads inside it.
static atomic_bool exiting;
static atomic_int asking_threads;

PyObject *fy_log_warning(const char *text) {
  PyObject *logging = PyImport_ImportModule("logging");
  PyObject *logger = logging ? PyObject_CallMethod(logging, "getLogger", "s", "ferry") : NULL;
  PyObject *result = logger ? PyObject_CallMethod(logger, "warning", "ss", "%s", text) : NULL;
  PyObject *interrupt = NULL;
  if (result == NULL && PyErr_ExceptionMatches(PyExc_Exception)) {
    PyErr_WriteUnraisable(logger);
  } else if (result == NULL) {
    interrupt = fy_exception_take();
  }
  Py_XDECREF(result);
  Py_XDECREF(logger);
  Py_XDECREF(logging);
  return interrupt;
}

static fy_decref *take_oldest_first(void) {
  fy_decref *oldest = NULL;
  for (fy_decref *rest = atomic_exchange(&newest, NULL); rest != NULL;) {
    fy_decref *item = rest;
    rest = item->next;
    item->next = oldest;
    oldest = item;
  }
  return oldest;
}

void fy_pending_run(void) {
  if (atomic_load(&newest) == NULL && !fy_pending_has_warning()) {
    return;
  }
  atomic_store(&has_warning, false);
  fy_exception pending = fy_exception_set_aside();
  PyObject *interrupt = NULL;
  for (fy_decref *item = take_oldest_first(); item != NULL;) {
    if (item->object != NULL) {
      Py_DECREF(item->object);
    } else {
      PyObject *raised = fy_log_warning(item->warning);
      Py_XDECREF(interrupt ? raised : NULL);
      interrupt = interrupt ? interrupt : raised;
    }
    fy_decref *done = item;
    item = item->next;
    free(done);
  }
  if (interrupt != NULL) {
    fy_pending_raise(interrupt);
  }
  fy_exception_restore(pending);
}

static int run_on_main_thread(void *Py_UNUSED(context)) {
  atomic_store(&main_thread_is_asked, false);
  fy_pending_run();
  PyObject *exception = exception_to_raise;
  exception_to_raise = NULL;
  if (exception == NULL) {
    return 0;
  }
  PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(exception)), exception,
                PyException_GetTraceback(exception));
  return -1;
}

static void ask_main_thread(void) {
  if (atomic_exchange(&main_thread_is_asked, true)) {
    return;
  }
  atomic_fetch_add(&asking_threads, 1);
  if (!atomic_load(&exiting) && Py_AddPendingCall(run_on_main_thread, NULL) < 0) {
    atomic_store(&main_thread_is_asked, false);
  }
  atomic_fetch_sub(&asking_threads, 1);
}

void fy_pending_raise(PyObject *exception) {
  if (exception_to_raise == NULL) {
    exception_to_raise = exception;
  } else {
    Py_DECREF(exception);
  }
  ask_main_thread();
}

static void push(fy_decref *item) {
  item->next = atomic_load(&newest);
  while (!atomic_compare_exchange_weak(&newest, &item->next, item)) {
  }
  ask_main_thread();
}

fy_decref *fy_decref_prepare(PyObject *object) {
  if (object == NULL) {
    return NULL;
  }
  fy_pending_run();
  fy_decref *decref = malloc(sizeof *decref);
  if (decref == NULL) {
    Py_DECREF(object);
    PyErr_NoMemory();
    return NULL;
  }
  decref->object = object;
  return decref;
}

void fy_decref_defer(void *decref) {
  if (decref != NULL) {
    push(decref);
  }
}

void fy_decref_on_completion(void *decref, const ferry_error *Py_UNUSED(error)) {
  fy_decref_defer(decref);
}

void fy_pending_warn(const char *message) {
  size_t bytes = strlen(message) + 1;
  fy_decref *item = malloc(sizeof *item + bytes);
  if (item != NULL) {
    item->object = NULL;
    memcpy(item->warning, message, bytes);
    push(item);
    atomic_store(&has_warning, true);
    notify_of_warning();
  }
}

bool fy_pending_has_warning(void) {
  return atomic_load(&has_warning);
}

static void on_log(void *Py_UNUSED(context), const char *message) {
  fy_pending_warn(message);
}

static PyObject *stop_asking(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(unused)) {
  atomic_store(&exiting, true);
  PyThreadState *thread = PyEval_SaveThread();
  while (atomic_load(&asking_threads) > 0) {
    sched_yield();
  }
  PyEval_RestoreThread(thread);
  fy_pending_run();
  return fy_none_if(true);
}

static void forget_other_threads(void) {
  exception_to_raise = NULL; // A child inherits no pending signal either.
  atomic_store(&asking_threads, 0);
  atomic_store(&main_thread_is_asked, false);
}

bool fy_pending_init(void (*on_warning)(void)) {
  notify_of_warning = on_warning;
  ferry_log_set_hook(on_log, NULL);

  static PyMethodDef hook = {"stop_asking", stop_asking, METH_NOARGS, NULL};
  return fy_run_after_fork(forget_other_threads) && fy_run_at_exit(&hook);
}
