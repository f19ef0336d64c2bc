// This is the part that all handlers share. It decodes XLA's call frame, finds the call site and
// the device, and runs the target.
#ifndef FY_XLA_FFI_DISPATCH_H
#define FY_XLA_FFI_DISPATCH_H

#include "xla/ffi/call.h"

// Returns what a handler is to fill in, if XLA is asking for its metadata, and otherwise null.
static inline XLA_FFI_Metadata *fy_requested_metadata(const XLA_FFI_CallFrame *frame) {
  return frame->extension_start != NULL &&
                 frame->extension_start->type == XLA_FFI_Extension_Metadata
             ? ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata
             : NULL;
}

// Fills it in for one of ferry's handlers. `api` may be null.
void fy_describe_handler(const XLA_FFI_Api *api, XLA_FFI_Metadata *metadata);

// Does all the work of an XLA_FFI_Handler, at any stage.
XLA_FFI_Error *fy_dispatch(const fy_target *target, ferry_platform platform,
                           XLA_FFI_CallFrame *frame);

#endif
