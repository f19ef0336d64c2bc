#include "runtime/wait.h"

#include <time.h>

#include "runtime/errors.h"
#include "runtime/pending.h"

enum {
  SLICE_NS = 50000000
};

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static int64_t slice_of(int64_t left_ns) {
  return left_ns < SLICE_NS ? left_ns : SLICE_NS;
}

fy_patience fy_patience_start(int64_t timeout_ns) {
  if (timeout_ns == FERRY_FOREVER) {
    return (fy_patience){.timeout_ns = timeout_ns, .slice_ns = SLICE_NS};
  }
  return (fy_patience){
      .timeout_ns = timeout_ns, .start_ns = now_ns(), .slice_ns = slice_of(timeout_ns)};
}

static bool attend_to_python(void) {
  fy_pending_run();
  return PyErr_CheckSignals() == 0;
}

bool fy_patience_renew(fy_patience *patience, PyObject *who, const char *complaint) {
  if (!attend_to_python()) {
    return false;
  }
  if (patience->timeout_ns == FERRY_FOREVER) {
    return true;
  }
  int64_t left_ns = patience->timeout_ns - (now_ns() - patience->start_ns);
  if (left_ns > 0) {
    patience->slice_ns = slice_of(left_ns);
    return true;
  }
  char seconds[32];
  PyOS_snprintf(seconds, sizeof seconds, "%g", (double)patience->timeout_ns / 1e9);
  return fy_raise(FERRY_DEADLINE_EXCEEDED, "%U: %s %s s", who, complaint, seconds);
}

bool fy_wait_for_event(ferry_event *event) {
  do {
    PyThreadState *thread = PyEval_SaveThread();
    ferry_error *error = ferry_event_wait(event, SLICE_NS, NULL);
    PyEval_RestoreThread(thread);
    if (!fy_discard_timeout(error)) {
      fy_pending_run();
      return fy_check(error);
    }
  } while (attend_to_python());
  return false;
}
