// XLA's FFI header, made to look the same in every version that ferry builds with.
#ifndef FY_XLA_FFI_API_H
#define FY_XLA_FFI_API_H

// The header relies on its includer for size_t.
#include <stddef.h>

// XLA renamed this function in jaxlib 0.11.1. Giving an older header the new names needs no test of
// its version, which says nothing certain about a header from between two releases.
#define XLA_FFI_Error_GetMessage XLA_FFI_Error_GetDetails
#define XLA_FFI_Error_GetMessage_Args XLA_FFI_Error_GetDetails_Args

#include <xla/ffi/api/c_api.h>

#include "base/error.h"

// The minor versions in which everything that ferry uses has the same layout and meaning. Handler
// state is not among those things, which is why call sites are cached by ferry and not by XLA.
enum {
  FY_FFI_OLDEST_MINOR = 1,
  FY_FFI_NEWEST_MINOR = 6,
};

// Takes `error`, and gives its text as an error of ferry's with the code `code`.
FY_FAILURE ferry_error *fy_ffi_take_error(const XLA_FFI_Api *api, XLA_FFI_Error *error,
                                          ferry_code code);

// Takes `error`, and gives it as an error of XLA's.
XLA_FFI_Error *fy_ffi_give_error(const XLA_FFI_Api *api, ferry_error *error);

#endif
