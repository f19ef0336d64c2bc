// A watch ends an execution's sends and receives, here called transfers, when one of them fails or
// stalls, or when the run is stopped.
//
// The watch needs a thread of its own to keep the time, because a plugin's receive callback must
// return at once and the thread that launched the program is inside the plugin.
#ifndef FY_XLA_PJRT_WATCH_H
#define FY_XLA_PJRT_WATCH_H

#include "base/worker.h"
#include "xla/ffi/runs.h"

typedef struct fy_watch {
  int64_t timeout_ns;
  // This function ends the transfers in progress, and makes later ones fail.
  void (*abandon)(void *context, const ferry_error *reason);
  void *context;

  fy_run run;
  pthread_t thread;
  ferry_cancel *cancel;
  ferry_event *stopped; // The thread waits on this while there are transfers.
  fy_signal changed;    // It announces a change of `transfers` or `is_stopping`.

  fy_mutex mutex;       // It guards the fields below.
  ferry_error *failure; // Only the first is kept.
  size_t transfers;     // This many are in progress.
  int64_t latest_id;    // The transfer that began last has this channel.
  int64_t progress_ns;  // A transfer last ended, or began with no other in progress, at this time.
  bool is_stopping;
} fy_watch;

// Starts the thread. The caller sets the first three fields and zeroes the rest.
FERRY_CHECKED ferry_error *fy_watch_start(fy_watch *watch, int32_t launch_id);

// Abandons the transfers in progress and waits for them. Returns the first failure before that.
FERRY_CHECKED ferry_error *fy_watch_stop(fy_watch *watch);

// Each transfer calls these as it begins and as it ends. After the second the watch may be freed.
void fy_watch_enter(fy_watch *watch, int64_t channel_id);
void fy_watch_leave(fy_watch *watch);

// Takes `error`, and does nothing if it is null. The first error abandons every transfer and stops
// the run's handlers.
void fy_watch_fail(fy_watch *watch, ferry_error *error);

#endif
