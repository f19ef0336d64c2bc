// Deferred decrefs and warnings: work for Python that arises on threads which must not take the
// GIL. On ferry's own threads waiting for it would stall transfers, and once the interpreter is
// exiting it would crash any thread.
//
// Such a thread adds the work to a list. The main thread runs the list between two bytecodes. It
// may be inside a program for long, so any thread that lends memory or ends a wait does too.
#ifndef FY_EXT_RUNTIME_PENDING_H
#define FY_EXT_RUNTIME_PENDING_H

#include "runtime/core.h"

// Also routes libferry's warnings to the logger "ferry". `on_warning` is called, without the GIL,
// after each warning is added, so that it can wake a thread to log it.
bool fy_pending_init(void (*on_warning)(void));

// Runs and empties the list. Keeps any exception that is set, and raises none.
void fy_pending_run(void);

// Takes an exception, which the main thread raises when it next looks for signals. If one is
// already waiting for that, it is the one raised.
void fy_pending_raise(PyObject *exception);

// Logs a warning now, with the GIL. Returns what a signal handler may have raised meanwhile, or
// null.
PyObject *fy_log_warning(const char *text);

// Adds a warning for that logger. Neither of these needs the GIL or blocks.
void fy_pending_warn(const char *message);
bool fy_pending_has_warning(void);

// A reference to an object, with the memory that deferring its Py_DECREF will need.
typedef struct fy_decref fy_decref;

// Takes `object`, which is null if making it failed.
fy_decref *fy_decref_prepare(PyObject *object);

// Adds the decref to the list. Needs no GIL and does not block. Accepts null.
void fy_decref_defer(void *decref);

// fy_decref_defer with the signature of a ferry_completion_fn.
void fy_decref_on_completion(void *decref, const ferry_error *error);

#endif
