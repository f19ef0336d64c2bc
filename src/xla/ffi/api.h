// This file includes XLA's FFI header, and hides the differences between its versions.
#ifndef FY_XLA_FFI_API_H
#define FY_XLA_FFI_API_H

// XLA's header uses size_t without including a definition of it.
#include <stddef.h>

// XLA renamed this function in jaxlib 0.11.1. These macros give an older header the new names with
// no test of its version, which would be unreliable for a header from between two releases.
#define XLA_FFI_Error_GetMessage XLA_FFI_Error_GetDetails
#define XLA_FFI_Error_GetMessage_Args XLA_FFI_Error_GetDetails_Args

#include <xla/ffi/api/c_api.h>

#include "base/error.h"

// In this range of minor versions, everything that ferry uses has the same layout and meaning.
// XLA's own state for handlers differs between them, which is why ferry caches call sites itself.
enum {
  FY_FFI_OLDEST_MINOR = 1,
  FY_FFI_NEWEST_MINOR = 6,
};

// Destroys XLA's `error`, and returns a ferry error with its text and with `code`.
FY_FAILURE ferry_error *fy_ffi_take_error(const XLA_FFI_Api *api, XLA_FFI_Error *error,
                                          ferry_code code);

// Destroys ferry's `error`, and returns an XLA error with its code and text.
XLA_FFI_Error *fy_ffi_give_error(const XLA_FFI_Api *api, ferry_error *error);

#endif
