// A program's memory, lent to a Python kernel as Buffers for the length of one call.
#ifndef FY_EXT_DEVICE_LEASE_H
#define FY_EXT_DEVICE_LEASE_H

#include "runtime/core.h"

typedef struct fy_lease fy_lease;

// The memory is ready for work queued on `stream`, which may be null.
fy_lease *fy_lease_begin(ferry_device *device, ferry_stream *stream);

// Each Buffer over the memory holds a reference. Releasing one needs no GIL.
fy_lease *fy_lease_retain(fy_lease *lease);
void fy_lease_release(void *context);

// How many of the Buffers are still held: directly, by a view or through DLPack.
size_t fy_lease_count_held(const fy_lease *lease);

// Releases the call's reference. From now on its Buffers refuse to touch the memory.
void fy_lease_end(fy_lease *lease);

// The next two accept null, which is the lease of a Buffer that no program has lent.

// Raises if the lease has ended.
bool fy_lease_check(const fy_lease *lease);

// The same, and then waits until the memory is ready for a consumer that works on `stream`, which
// is DLPack's argument of that name. None also means a consumer on the host.
bool fy_lease_make_ready(const fy_lease *lease, PyObject *stream);

#endif
