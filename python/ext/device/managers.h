// Managers that Python owns.
//
// Destroying one frees driver memory, which can wait for a device that is itself waiting for
// Python. So when the last reference goes, on whatever thread the collector runs, the manager is
// only retired; making a Device and trimming destroy those that are.
#ifndef FY_EXT_DEVICE_MANAGERS_H
#define FY_EXT_DEVICE_MANAGERS_H

#include "runtime/core.h"

// Takes a manager from ferry_manager_create, and gives the object whose death retires it.
PyObject *fy_manager_adopt(ferry_manager *manager);

// Releases the GIL. A manager whose memory is still held, through DLPack say, waits for next time.
void fy_destroy_retired_managers(void);

#endif
