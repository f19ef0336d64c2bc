// These targets call registered functions: host callbacks and kernels.
#ifndef FY_XLA_FFI_FUNCTIONS_H
#define FY_XLA_FFI_FUNCTIONS_H

#include "xla/ffi/call.h"

extern const fy_target fy_host_callback_target;
extern const fy_target fy_device_call_target;

#endif
