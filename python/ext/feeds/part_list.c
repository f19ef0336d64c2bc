#include "feeds/part_list.h"

#include <stdlib.h>

#include "runtime/errors.h"

static bool parse_part(PyObject *pair, ferry_infeed_part *part) {
  PyObject *object;
  PyObject *indices;
  if (!PyArg_ParseTuple(pair, "OO!:a part", &object, &PyTuple_Type, &indices)) {
    return false;
  }
  const fy_device_object *device = fy_device_cast(object);
  if (device == NULL) {
    return false;
  }
  size_t count = (size_t)PyTuple_Size(indices);
  size_t *leaves = PyMem_Calloc(count, sizeof *leaves);
  *part = (ferry_infeed_part){device->device, leaves, count};
  for (size_t i = 0; leaves != NULL && i < count && !PyErr_Occurred(); i++) {
    leaves[i] = PyLong_AsSize_t(PyTuple_GetItem(indices, (Py_ssize_t)i));
  }
  return leaves != NULL ? !PyErr_Occurred() : PyErr_NoMemory() != NULL;
}

bool fy_part_list_parse(fy_part_list *list, PyObject *pairs) {
  fy_part_list_free(list); // An earlier __init__ may have failed.
  *list = (fy_part_list){0};
  if (pairs == Py_None) {
    return true;
  }
  Py_ssize_t count = PyTuple_Size(pairs);
  if (count < 0) {
    return false;
  }
  list->owner = Py_NewRef(pairs);
  list->parts = PyMem_Calloc((size_t)count, sizeof *list->parts);
  bool ok = list->parts != NULL || PyErr_NoMemory();
  for (Py_ssize_t i = 0; ok && i < count; i++) {
    ok = parse_part(PyTuple_GetItem(pairs, i), &list->parts[list->count++]);
  }
  return ok;
}

void fy_part_list_free(fy_part_list *list) {
  for (size_t i = 0; i < list->count; i++) {
    PyMem_Free((void *)list->parts[i].leaves);
  }
  PyMem_Free(list->parts);
  Py_XDECREF(list->owner);
}

ferry_error *fy_part_list_attach(const fy_part_list *list, const fy_feed_object *feed,
                                 fy_device_queue *queue) {
  if (list->count == 0) {
    return NULL;
  }
  ferry_xla_attachment **next =
      (ferry_xla_attachment **)calloc(list->count + 1, sizeof(ferry_xla_attachment *));
  queue->other_attachments = next;
  if (next == NULL) {
    return ferry_error_create(FERRY_RESOURCE_EXHAUSTED, "out of memory");
  }
  ferry_error *error = NULL;
  for (size_t i = 0; error == NULL && i < list->count; i++) {
    if (list->parts[i].device != queue->device->device) {
      error = ferry_xla_attach_infeed(list->parts[i].device, feed->name, queue->handle,
                                      feed->program_timeout_ns, next++);
    }
  }
  return error;
}
