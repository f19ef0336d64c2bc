// Ends an execution's sends and receives when one fails, stalls or is interrupted.
//
// A plugin's receive callback must return at once, and the thread that launched the program is
// inside the plugin, so keeping the time takes a thread.
#ifndef FY_XLA_PJRT_WATCH_H
#define FY_XLA_PJRT_WATCH_H

#include <pthread.h>
#include <stdbool.h>

#include "xla/ffi/runs.h"

typedef struct fy_watch {
  int64_t timeout_ns;
  void (*abandon)(void *context, const ferry_error *reason); // Ends every transfer, for good.
  void *context;

  fy_run run;
  pthread_t thread;
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  ferry_error *failure; // The first.
  size_t transfers;     // In progress.
  int64_t latest_id;    // The channel of the last to begin.
  int64_t progress_ns;  // When one last ended, or began with no other in progress.
  bool is_stopping;
} fy_watch;

// The caller sets the first three fields and zeroes the rest.
FERRY_CHECKED ferry_error *fy_watch_start(fy_watch *watch, int32_t launch_id);

// Abandons what is still in progress and waits for it. Gives the first failure before that.
FERRY_CHECKED ferry_error *fy_watch_stop(fy_watch *watch);

// These go round each send and receive. After the second the watch may be gone.
void fy_watch_enter(fy_watch *watch, int64_t channel_id);
void fy_watch_leave(fy_watch *watch);

// Takes `error`. The first one abandons every transfer and stops the run's handlers.
void fy_watch_fail(fy_watch *watch, ferry_error *error);

#endif
