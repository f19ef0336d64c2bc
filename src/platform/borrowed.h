// The checks on a borrowed stream that every platform shares.
#ifndef FY_PLATFORM_BORROWED_H
#define FY_PLATFORM_BORROWED_H

#include "platform/driver.h"

// The handles 0, 1 and 2 name a driver's default streams, which belong to no one device and order
// themselves against other streams.
static inline FERRY_CHECKED ferry_error *fy_refuse_default_stream(const ferry_stream *stream) {
  if ((uintptr_t)stream <= 2) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the stream handle %d is a default stream; pass a stream that was created",
                    (int)(uintptr_t)stream);
  }
  return NULL;
}

static inline FERRY_CHECKED ferry_error *fy_refuse_other_device(const fy_context *context,
                                                                int32_t stream_ordinal) {
  if (stream_ordinal != context->ordinal) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the stream belongs to device %d, not to device %d",
                    stream_ordinal, context->ordinal);
  }
  return NULL;
}

#endif
