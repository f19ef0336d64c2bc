// Lets a program's thread, which Python may never have seen, enter and leave the interpreter.
#ifndef FY_EXT_CALLS_ENTRY_H
#define FY_EXT_CALLS_ENTRY_H

#include "runtime/core.h"

bool fy_entry_init(void);

// Acquires the GIL. Fails once the interpreter is exiting, which waits for every thread
// that has entered to leave.
FERRY_CHECKED ferry_error *fy_enter_python(PyGILState_STATE *out_state);
void fy_leave_python(PyGILState_STATE state);

// Clears the pending exception, and gives an error with its message and then any traceback.
FERRY_CHECKED ferry_error *fy_error_of_exception(ferry_code code);

#endif
