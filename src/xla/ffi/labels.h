// A write's label reaches the reader as the message's tag. Labels are kept for the life of the
// process, because messages outlive programs.
#ifndef FY_XLA_FFI_LABELS_H
#define FY_XLA_FFI_LABELS_H

#include <stdint.h>

#include "base/error.h"

FERRY_CHECKED ferry_error *fy_labels_intern(const char *data, size_t bytes, uint64_t *out_tag);

#endif
