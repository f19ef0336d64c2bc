// Work for Python that arises on threads which must not take the GIL: ferry's own, where waiting
// for it would stall transfers, and any thread once the interpreter is exiting, where it would
// crash.
//
// Such a thread leaves a chore on a list. The main thread does the chores between two bytecodes,
// and so does any thread that lends memory or waits, since the main one may be inside a program.
#ifndef FY_EXT_RUNTIME_PENDING_H
#define FY_EXT_RUNTIME_PENDING_H

#include "runtime/core.h"

// Also routes libferry's warnings to the logger "ferry".
bool fy_pending_init(void);

// Does what is on the list. Keeps a pending exception, and raises none.
void fy_pending_run(void);

// Leaves a warning for that logger. Needs no GIL and does not block.
void fy_pending_warn(const char *message);

// A reference to an object, which any thread can give up without the GIL.
typedef struct fy_decref fy_decref;

// Takes `object`, which is null if making it failed.
fy_decref *fy_decref_prepare(PyObject *object);

// Gives the reference up. Needs no GIL and does not block. Accepts null.
void fy_decref_defer(void *decref);

// The same as a ferry_completion_fn.
void fy_decref_on_completion(void *decref, const ferry_error *error);

#endif
