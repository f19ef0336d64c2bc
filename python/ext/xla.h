// What a front end needs of libferry_xla to put ferry's custom calls into its programs.
#ifndef FY_EXT_XLA_H
#define FY_EXT_XLA_H

#include "core.h"

bool fy_xla_init(PyObject *module);

#endif
