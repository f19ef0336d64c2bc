// Warns the front end of a call that keeps its device from the others. They may be waiting for it
// in a collective, and XLA would then abort the process with no word of the cause.
#ifndef FY_XLA_FFI_ABORT_WARNINGS_H
#define FY_XLA_FFI_ABORT_WARNINGS_H

#include "xla/ffi/attachments.h"
#include "xla/ffi/call.h"

// For a call that is failing with `error`, and may not take the other devices with it.
void fy_warn_of_failure(const fy_call *call, const ferry_error *error);

// Follows one call on a feed while it waits.
typedef struct fy_feed_watch {
  fy_wait_watch base;
  const fy_call *call;
  const fy_feed_link *link;
  const fy_feed_use *use;
  int64_t started_ns; // It is 0 until the call first sleeps.
  int64_t alone_ns;   // Since when some device of the run has not been waiting too.
  bool has_warned;
} fy_feed_watch;

// Until fy_feed_watch_end, the call's waits must use the cancel of fy_run_cancel_for_watch.
void fy_feed_watch_begin(fy_feed_watch *watch, fy_call *call, const fy_feed_link *link,
                         const fy_feed_use *use);
void fy_feed_watch_end(const fy_feed_watch *watch, fy_call *call);

#endif
