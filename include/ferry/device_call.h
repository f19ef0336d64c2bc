// Device calls: a registered kernel works on a program's own memory and stream, with no copy.
//
// A kernel is a host function that queues work on `call->stream`, or does the work itself where
// that is null. Its views hold device addresses. Sub-byte elements stay packed, in the order of the
// leaf's layout, so their views have no strides. It reports the live sizes of a dynamic result with
// ferry_call_resize_result, and ferry then stores them, on the stream, behind the kernel's work.
#ifndef FERRY_DEVICE_CALL_H
#define FERRY_DEVICE_CALL_H

#include "ferry/callback.h"

#ifdef __cplusplus
extern "C" {
#endif

// Both kinds come from the memory that ferry_calls_reserve set aside, which cannot grow during a
// call on a GPU.
typedef enum ferry_scratch_kind {
  FERRY_SCRATCH_DEVICE = 0, // Aligned to 16. From the site's allocator instead, if it has one.
  FERRY_SCRATCH_PINNED = 1, // Aligned to 64.
} ferry_scratch_kind;

// For a kernel: uninitialised memory that lasts until the work that this call queues on its stream
// has run, even if the kernel fails. Zero bytes give null. It waits while earlier calls hold that
// memory, within the site's timeout and cancel. If no reserved or idle memory fits, pinned scratch
// falls back as the pool does, and device scratch on a GPU gives FERRY_RESOURCE_EXHAUSTED.
FERRY_API FERRY_CHECKED ferry_error *ferry_call_allocate_scratch(ferry_call *call,
                                                                 ferry_scratch_kind kind,
                                                                 size_t bytes, void **out_data);

#ifdef __cplusplus
}
#endif

#endif
