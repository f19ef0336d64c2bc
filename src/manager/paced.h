// A copy engine serves all streams in order, so a small copy waits for all that is queued before
// it. Large copies that nobody is waiting for are therefore queued a piece at a time.
#ifndef FY_MANAGER_PACED_H
#define FY_MANAGER_PACED_H

#include "manager/lease.h"

// Blocks until the copies have run, and overwrites the list. After a failure none is left running.
FERRY_CHECKED ferry_error *fy_copy_paced(fy_stream_lease *lease, fy_direction direction,
                                         fy_copy *copies, size_t count);

#endif
