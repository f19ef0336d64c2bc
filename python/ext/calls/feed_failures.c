#include "calls/feed_failures.h"

#include <stdlib.h>
#include <string.h>

#include "calls/side_call.h"
#include "ferry/xla.h"

#define AUTOMATIC_NAME_MARK '#'

static PyObject *explain;

typedef struct question {
  fy_side_call call;
  ferry_xla_feed_failure failure; // Its name, error and guess are the next three.
  char *name;
  ferry_error *error;
  char *guess;
  ferry_error *answer; // May be null.
} question;

static void destroy(fy_side_call *call) {
  question *self = (question *)call;
  free(self->name);
  ferry_error_destroy(self->error);
  free(self->guess);
  ferry_error_destroy(self->answer);
  free(self);
}

// A failure here is dropped: the program still gets libferry's message.
static void call_explain(fy_side_call *call) {
  question *self = (question *)call;
  const ferry_xla_feed_failure *failure = &self->failure;
  PyObject *timeout = failure->timeout_ns == FERRY_FOREVER
                          ? Py_NewRef(Py_None)
                          : PyFloat_FromDouble((double)failure->timeout_ns / 1e9);
  ferry_code code = ferry_error_code(failure->error);
  PyObject *result = PyObject_CallFunction(
      explain, "ssNLissN", failure->is_infeed ? "infeed" : "outfeed", failure->name,
      PyLong_FromVoidPtr((void *)failure->attachment), (long long)failure->device_id, (int)code,
      ferry_error_message(failure->error), failure->guess, timeout);
  const char *message = result && result != Py_None ? PyUnicode_AsUTF8AndSize(result, NULL) : NULL;
  self->answer = message ? ferry_error_create(code, message) : NULL;
  Py_XDECREF(result);
}

static ferry_error *copy_error(const ferry_error *error) {
  return error ? ferry_error_create(ferry_error_code(error), ferry_error_message(error)) : NULL;
}

static bool ask(question *self, const ferry_xla_feed_failure *failure) {
  self->call.run = call_explain;
  self->call.destroy = destroy;
  self->failure = *failure;
  self->failure.name = self->name = strdup(failure->name);
  self->failure.error = self->error = copy_error(failure->error);
  self->failure.guess = self->guess = strdup(failure->guess);
  return self->name != NULL && self->guess != NULL && fy_side_call_make(&self->call);
}

// An unnamed feed that is gone or closed may be a stale jit's. Other messages are whole already.
static ferry_error *on_failure(void *Py_UNUSED(context), const ferry_xla_feed_failure *failure) {
  ferry_code code = ferry_error_code(failure->error);
  bool may_be_stale = failure->name[0] == AUTOMATIC_NAME_MARK &&
                      (code == FERRY_NOT_FOUND || code == FERRY_OUT_OF_RANGE);
  bool has_more_to_say = failure->timeout_ns != FERRY_FOREVER || may_be_stale;
  question *self = has_more_to_say ? calloc(1, sizeof *self) : NULL;
  if (self == NULL) {
    return NULL;
  }
  ferry_error *answer = ask(self, failure) ? copy_error(self->answer) : NULL;
  fy_side_call_release(&self->call);
  return answer;
}

static PyObject *explain_feed_failures(PyObject *Py_UNUSED(module), PyObject *function) {
  PyObject *earlier = explain;
  explain = Py_NewRef(function);
  Py_XDECREF(earlier);
  ferry_xla_set_feed_failure_hook(on_failure, NULL);
  return fy_none_if(true);
}

static PyMethodDef functions[] = {
    {"xla_explain_feed_failures", explain_feed_failures, METH_O,
     "xla_explain_feed_failures($module, explain, /)\n--\n\n"
     "Have a function word the failures of programs' calls on feeds."},
    {0},
};

bool fy_feed_failures_init(PyObject *module) {
  return PyModule_AddFunctions(module, functions) == 0;
}
