#include "calls/abort_warnings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "calls/side_call.h"
#include "ferry/xla.h"
#include "runtime/arguments.h"
#include "runtime/errors.h"
#include "runtime/pending.h"

typedef struct warning {
  fy_side_call call;
  char text[];
} warning;

static void log_it(fy_side_call *call) {
  Py_XDECREF(fy_log_warning(((warning *)call)->text));
}

static void destroy(fy_side_call *call) {
  free(call);
}

static void on_warning(void *Py_UNUSED(context), const char *message) {
  size_t bytes = strlen(message) + 1;
  warning *self = calloc(1, sizeof *self + bytes);
  bool is_logged = false;
  if (self != NULL) {
    self->call.run = log_it;
    self->call.destroy = destroy;
    memcpy(self->text, message, bytes);
    is_logged = fy_side_call_make(&self->call);
    fy_side_call_release(&self->call);
  }
  if (!is_logged) { // Python may never run again.
    (void)fprintf(stderr, "ferry: %s\n", message);
  }
}

static PyObject *warn_of_aborts(PyObject *Py_UNUSED(module), PyObject *seconds) {
  int64_t wait_ns;
  bool ok = fy_parse_timeout(seconds, &wait_ns);
  if (ok) {
    ferry_xla_set_abort_warning_hook(on_warning, NULL, wait_ns);
  }
  return fy_none_if(ok);
}

static PyMethodDef functions[] = {
    {"xla_warn_of_aborts", warn_of_aborts, METH_O,
     "xla_warn_of_aborts($module, seconds, /)\n--\n\n"
     "Log a call that fails, or waits that long, while other devices may be waiting for it."},
    {0},
};

bool fy_abort_warnings_init(PyObject *module) {
  return PyModule_AddFunctions(module, functions) == 0;
}
