#include "device/lease.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/errors.h"

struct fy_lease {
  atomic_size_t references; // One for the call and one for each buffer, dropped on any thread.
  ferry_device *device;
  ferry_stream *stream;
  bool has_ended;
};

fy_lease *fy_lease_begin(ferry_device *device, ferry_stream *stream) {
  fy_lease *lease = malloc(sizeof *lease);
  if (lease == NULL) {
    PyErr_NoMemory();
    return NULL;
  }
  *lease = (fy_lease){.references = 1, .device = device, .stream = stream};
  return lease;
}

fy_lease *fy_lease_retain(fy_lease *lease) {
  atomic_fetch_add(&lease->references, 1);
  return lease;
}

void fy_lease_release(void *context) {
  fy_lease *lease = context;
  if (atomic_fetch_sub(&lease->references, 1) == 1) {
    free(lease);
  }
}

size_t fy_lease_count_held(const fy_lease *lease) {
  return atomic_load(&lease->references) - 1;
}

void fy_lease_end(fy_lease *lease) {
  lease->has_ended = true;
  fy_lease_release(lease);
}

bool fy_lease_check(const fy_lease *lease) {
  return lease == NULL || !lease->has_ended ||
         fy_raise(FERRY_FAILED_PRECONDITION,
                  "the buffer was a program's memory, lent to a device call that has returned");
}

// DLPack's -1 says that the consumer will see to the order itself.
static bool is_ordered_on(const fy_lease *lease, PyObject *stream) {
  int overflow = 0;
  long long number = PyLong_Check(stream) ? PyLong_AsLongLongAndOverflow(stream, &overflow) : 0;
  return overflow == 0 && (number == -1 || number == (intptr_t)lease->stream);
}

bool fy_lease_make_ready(const fy_lease *lease, PyObject *stream) {
  if (!fy_lease_check(lease)) {
    return false;
  }
  if (lease == NULL || lease->stream == NULL || is_ordered_on(lease, stream)) {
    return true;
  }
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = ferry_stream_synchronize(lease->device, lease->stream);
  PyEval_RestoreThread(thread);
  return fy_check(error);
}
