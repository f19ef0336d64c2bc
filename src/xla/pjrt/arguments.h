// This turns the caller's trees into one checked array for each parameter of each device.
#ifndef FY_XLA_PJRT_ARGUMENTS_H
#define FY_XLA_PJRT_ARGUMENTS_H

#include "xla/pjrt/array.h"
#include "xla/pjrt/executable.h"

// `lanes` holds the index of each device. The caller fills `arrays` with nulls first, and
// must release them even after a failure. The arguments are only borrowed, donated ones too.
FERRY_CHECKED ferry_error *fy_arguments_gather(const ferry_pjrt_executable *executable,
                                               const size_t *lanes,
                                               const ferry_pjrt_argument *arguments, size_t count,
                                               fy_array **arrays);

#endif
