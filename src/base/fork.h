// A forked child has none of ferry's threads, may have inherited held locks, and may not use a GPU
// driver that its parent opened. So everything that belongs to a manager refuses to work there.
#ifndef FY_BASE_FORK_H
#define FY_BASE_FORK_H

#include <stdbool.h>

#include "base/error.h"

// Written only in a new child, while it has one thread.
extern bool fy_in_forked_child;

// Makes later forks set the flag. Call it before the first thread, lock or driver is used.
void fy_fork_watch(void);

static inline FERRY_CHECKED ferry_error *fy_fork_check(void) {
  return fy_in_forked_child ? fy_fork_error() : NULL;
}

#endif
