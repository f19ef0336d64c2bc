// Logs libferry_xla's warnings of an abort at once. The main thread, which logs other warnings, may
// be inside XLA until the process ends.
#ifndef FY_EXT_CALLS_ABORT_WARNINGS_H
#define FY_EXT_CALLS_ABORT_WARNINGS_H

#include "runtime/core.h"

bool fy_abort_warnings_init(PyObject *module);

#endif
