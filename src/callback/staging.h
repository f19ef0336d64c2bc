// One pinned block that stands in for a call's device memory: a host callback's elements and stored
// sizes, or a kernel's stored sizes alone.
#ifndef FY_CALLBACK_STAGING_H
#define FY_CALLBACK_STAGING_H

#include "callback/invocation.h"
#include "callback/loans.h"

// Starts zeroed but for the first three.
typedef struct fy_staging {
  fy_invocation *invocation; // Already placed in the regions below.
  const ferry_region *operands;
  const ferry_region *results;
  fy_route route;
  fy_loan *loans;
} fy_staging;

// Opens the route, and moves the slots to the block. `stream` may be null.
FERRY_CHECKED ferry_error *fy_staging_open(fy_staging *staging, ferry_stream *stream);

// Queues the operands' copies as one batch, and gives the fence behind them.
FERRY_CHECKED ferry_error *fy_staging_download(fy_staging *staging, bool sleeps,
                                               fy_fence **out_fence);

// Queues the sealed results' copies as one batch.
FERRY_CHECKED ferry_error *fy_staging_upload(fy_staging *staging);

// Follows any attempt to open. The blocks go back once the route's work has run, if `is_in_use`
// says that any may touch them.
FERRY_CHECKED ferry_error *fy_staging_close(fy_staging *staging, bool is_in_use);

#endif
