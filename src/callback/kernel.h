// Device calls.
#ifndef FY_CALLBACK_KERNEL_H
#define FY_CALLBACK_KERNEL_H

#include "callback/staging.h"

FERRY_CHECKED ferry_error *fy_kernel_call(fy_staging *staging, const ferry_function *function,
                                          ferry_stream *stream);

#endif
