// An execution's listeners are the feeds and the completion that learn of its end.
#ifndef FY_XLA_PJRT_LISTENERS_H
#define FY_XLA_PJRT_LISTENERS_H

#include "base/error.h"
#include "ferry/pjrt.h"

typedef struct fy_listeners {
  ferry_infeed **infeeds;
  size_t infeed_count;
  ferry_outfeed **outfeeds;
  size_t outfeed_count;
  bool closes_on_success;
  ferry_completion_fn *done;
  void *context;
} fy_listeners;

// Retains the feeds. The caller zeroes `listeners` first, and must drop them even after a failure.
FERRY_CHECKED ferry_error *fy_listeners_init(fy_listeners *listeners,
                                             const ferry_pjrt_execute_options *options);

// Closes the feeds as the options asked, releases them, and calls the completion. `error` is null
// after a success.
void fy_listeners_notify(fy_listeners *listeners, const ferry_error *error);

// Releases the feeds that are still held, and neither closes them nor calls the completion.
void fy_listeners_drop(fy_listeners *listeners);

#endif
