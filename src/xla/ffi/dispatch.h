// This is the part that all handlers share. It decodes XLA's call frame, finds the call site and
// the device, and runs the target.
#ifndef FY_XLA_FFI_DISPATCH_H
#define FY_XLA_FFI_DISPATCH_H

#include "xla/ffi/call.h"

// Does all the work of an XLA_FFI_Handler, at any stage.
XLA_FFI_Error *fy_dispatch(const fy_target *target, ferry_platform platform,
                           XLA_FFI_CallFrame *frame);

#endif
