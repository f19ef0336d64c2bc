// XLA's FFI header, which relies on its includer for size_t.
#ifndef FY_XLA_FFI_H
#define FY_XLA_FFI_H

#include <stddef.h>

#include <xla/ffi/api/c_api.h>

// The minor versions in which everything that ferry uses has the same layout and meaning. Handler
// state is not among those things, which is why call sites are cached by ferry and not by XLA.
enum {
  FY_FFI_OLDEST_MINOR = 1,
  FY_FFI_NEWEST_MINOR = 5,
};

#endif
