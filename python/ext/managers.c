#include "managers.h"

#include "chores.h"
#include "owner.h"

typedef struct entry {
  ferry_manager *manager;
  struct entry *next;
} entry;

static entry *retired; // Guarded by the GIL.

static void retire(void *handle) {
  entry *item = handle;
  item->next = retired;
  retired = item;
}

static bool try_to_destroy(ferry_manager *manager) {
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *refusal = ferry_manager_destroy(manager);
  PyEval_RestoreThread(thread);
  ferry_error_destroy(refusal);
  return refusal == NULL;
}

PyObject *fy_manager_adopt(ferry_manager *manager) {
  entry *item = PyMem_Malloc(sizeof *item);
  if (item == NULL) {
    try_to_destroy(manager);
    return PyErr_NoMemory();
  }
  item->manager = manager;
  return fy_owner_create(item, retire, NULL);
}

void fy_destroy_retired_managers(void) {
  fy_chores_run();
  entry *rest = retired;
  retired = NULL;
  while (rest != NULL) {
    entry *item = rest;
    rest = item->next;
    if (try_to_destroy(item->manager)) {
      PyMem_Free(item);
    } else {
      retire(item);
    }
  }
}
