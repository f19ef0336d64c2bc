// Ctrl-C for programs that wait in ferry.
//
// Python's handler for SIGINT only sets a flag, which the main thread cannot see while it is inside
// XLA, waiting for the very program. So a handler in front of Python's ends the program's wait.
#ifndef FY_EXT_PROGRAMS_INTERRUPTS_H
#define FY_EXT_PROGRAMS_INTERRUPTS_H

#include "runtime/core.h"

// Installs that handler, unless the user has replaced Python's default one.
// signal.signal removes it again.
bool fy_watch_interrupts(void);

#endif
