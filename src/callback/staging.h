// One pinned block that stands in for a call's device memory: a host callback's elements and stored
// sizes, or a kernel's stored sizes alone.
#ifndef FY_CALLBACK_STAGING_H
#define FY_CALLBACK_STAGING_H

#include "callback/invocation.h"
#include "callback/scratch.h"

// The caller sets the first four fields and zeroes the rest.
typedef struct fy_staging {
  fy_invocation *invocation; // Its slots point at the regions below.
  const ferry_region *operands;
  const ferry_region *results;
  fy_wait wait;
  fy_stream_lease lease;
  fy_scratch *scratch; // The staging block, and any that a kernel has asked for.
} fy_staging;

// Opens the lease, takes the staging block and points the slots at it. `stream` may be null.
FERRY_CHECKED ferry_error *fy_staging_open(fy_staging *staging, ferry_stream *stream);

// Queues the operands' copies as one batch.
FERRY_CHECKED ferry_error *fy_staging_download(fy_staging *staging);

// Queues the results' copies as one batch.
FERRY_CHECKED ferry_error *fy_staging_upload(fy_staging *staging);

// Call it after fy_staging_open, even if that failed. If queued work may still touch the blocks,
// pass `is_in_use`, and they are released once that work has run.
FERRY_CHECKED ferry_error *fy_staging_close(fy_staging *staging, bool is_in_use);

#endif
