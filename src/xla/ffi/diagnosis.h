// Says why a program's call on a feed failed, from the counts of the feeds that have its name, and
// then lets the front end say what only it knows.
#ifndef FY_XLA_FFI_DIAGNOSIS_H
#define FY_XLA_FFI_DIAGNOSIS_H

#include "xla/ffi/attachments.h"
#include "xla/ffi/call.h"

// The error of a call that has waited for its whole timeout.
FY_FAILURE ferry_error *fy_diagnose_timeout(const fy_feed_link *link, const fy_call *call,
                                            const fy_feed_use *use);

// The same for a call that is still waiting.
FY_FAILURE ferry_error *fy_diagnose_long_wait(const fy_feed_link *link, const fy_call *call,
                                              const fy_feed_use *use, int64_t waited_ns);

// Takes any other `error`, which names the feed already, and returns the handler's error. `use` is
// null if no feed was found.
FY_FAILURE ferry_error *fy_diagnose_failure(const fy_feed_link *link, const fy_call *call,
                                            const fy_feed_use *use, ferry_error *error);

#endif
