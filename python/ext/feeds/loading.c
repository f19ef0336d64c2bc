#include "feeds/loading.h"

#include "runtime/errors.h"
#include "runtime/pending.h"
#include "runtime/wait.h"

static _Thread_local const fy_loading *current;

const fy_loading *fy_loading_find(const void *handle) {
  const fy_loading *loading = current;
  return loading != NULL && loading->end->queues[0].handle == handle ? loading : NULL;
}

bool fy_loading_is_stopped(const void *loading) {
  return loading != NULL && atomic_load(&((const fy_loading *)loading)->end->is_stopped);
}

PyObject *fy_loading_put_tagged(fy_feed_object *self, PyObject *const *arguments,
                                Py_ssize_t count) {
  if (count != 3 || self->queue_count != 1) {
    fy_refuse("_put_tagged takes three arguments, and an infeed with one queue");
    return NULL;
  }
  fy_loading loading = {self, PyLong_AsUnsignedLongLong(arguments[2])};
  if (PyErr_Occurred()) {
    return NULL;
  }
  const fy_loading *outer = current;
  current = &loading;
  PyObject *result = PyObject_CallFunctionObjArgs(arguments[0], arguments[1], NULL);
  current = outer;
  return result;
}

PyObject *fy_loading_stop(fy_feed_object *self, PyObject *Py_UNUSED(unused)) {
  atomic_store(&self->is_stopped, true);
  fy_pywait_recheck_all();
  return fy_none_if(true);
}

PyObject *fy_loading_end_epoch(fy_feed_object *self, PyObject *device_id) {
  size_t index;
  return fy_none_if(fy_feed_find_queue(self, device_id, &index) &&
                    fy_feed_check_not_cancelled(self) &&
                    fy_check(ferry_infeed_end_epoch(self->queues[index].handle)));
}

// It keeps the GIL, so that it cannot undo a close of the whole feed.
PyObject *fy_loading_clear(fy_feed_object *self, PyObject *device_id) {
  size_t index;
  if (!fy_feed_find_queue(self, device_id, &index)) {
    return NULL;
  }
  ferry_infeed *handle = self->queues[index].handle;
  uint64_t dropped = ferry_infeed_clear(handle);
  ferry_error *error = self->is_closed ? NULL : ferry_infeed_reopen(handle);
  fy_pending_run();
  return fy_check(error) ? PyLong_FromUnsignedLongLong(dropped) : NULL;
}
