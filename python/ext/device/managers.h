// Managers that Python owns.
//
// Destroying one frees driver memory, which can wait for a device that is itself waiting for
// Python. So when the last reference goes, on whatever thread the collector runs, the manager is
// only retired; the next Device() or trim() destroys it.
#ifndef FY_EXT_DEVICE_MANAGERS_H
#define FY_EXT_DEVICE_MANAGERS_H

#include "runtime/core.h"

// Takes a manager from ferry_manager_create, and returns an object that retires it when freed.
PyObject *fy_manager_adopt(ferry_manager *manager);

// Releases the GIL. A manager whose memory is still held, for example through DLPack, stays
// retired.
void fy_destroy_retired_managers(void);

#endif
