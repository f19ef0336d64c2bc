#include "device/managers.h"

#include "runtime/owner.h"
#include "runtime/pending.h"

typedef struct retired_manager {
  ferry_manager *manager;
  struct retired_manager *next;
} retired_manager;

static retired_manager *retired; // Guarded by the GIL.

static void retire(void *handle) {
  retired_manager *item = handle;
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
  retired_manager *item = PyMem_Malloc(sizeof *item);
  if (item == NULL) {
    try_to_destroy(manager);
    return PyErr_NoMemory();
  }
  item->manager = manager;
  return fy_owner_create(item, retire, NULL);
}

void fy_destroy_retired_managers(void) {
  fy_pending_run();
  retired_manager *rest = retired;
  retired = NULL;
  while (rest != NULL) {
    retired_manager *item = rest;
    rest = item->next;
    if (try_to_destroy(item->manager)) {
      PyMem_Free(item);
    } else {
      retire(item);
    }
  }
}
