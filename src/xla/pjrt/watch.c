#include "xla/pjrt/watch.h"

#include <inttypes.h>

#include "base/clock.h"

void fy_watch_enter(fy_watch *watch, int64_t channel_id) {
  fy_lock(&watch->mutex);
  if (watch->transfers++ == 0) {
    watch->progress_ns = fy_now_ns();
    // An interrupt concerns only the transfers that are in progress when it comes.
    watch->run.interrupts = atomic_load(&fy_alarms.interrupts);
  }
  watch->latest_id = channel_id;
  fy_unlock(&watch->mutex);
  fy_signal_notify(&watch->changed);
}

void fy_watch_leave(fy_watch *watch) {
  fy_lock(&watch->mutex);
  watch->transfers--;
  watch->progress_ns = fy_now_ns();
  fy_signal_notify(&watch->changed); // The watch may be freed once the mutex is unlocked.
  fy_unlock(&watch->mutex);
}

void fy_watch_fail(fy_watch *watch, ferry_error *error) {
  if (error == NULL) {
    return;
  }
  fy_lock(&watch->mutex);
  bool is_first = watch->failure == NULL && !watch->is_stopping;
  if (is_first) {
    watch->failure = error;
  }
  fy_run run = watch->run;
  fy_unlock(&watch->mutex);
  if (is_first) {
    fy_run_leave(&run, error);
    watch->abandon(watch->context, error);
  } else {
    ferry_error_destroy(error);
  }
}

// Returns why the transfers in progress must fail, or else sets how long they may still take. The
// caller holds the mutex.
static ferry_error *check_transfers(const fy_watch *watch, int64_t *out_left_ns) {
  *out_left_ns = 0;
  if (watch->transfers == 0) {
    return NULL;
  }
  FY_TRY(fy_run_check_wait(&watch->run));
  int64_t left_ns = fy_deadline(watch->progress_ns, watch->timeout_ns) - fy_now_ns();
  if (left_ns > 0) {
    *out_left_ns = left_ns;
    return NULL;
  }
  return fy_error(FERRY_DEADLINE_EXCEEDED,
                  "no send or receive ended for the timeout of %g s, and the last to begin was on "
                  "channel %" PRId64 ". Does the program send every operand and receive every "
                  "result of each call?",
                  (double)watch->timeout_ns / FY_SECOND_NS, watch->latest_id);
}

static bool has_transfers_or_stops(void *context) {
  fy_watch *watch = context;
  fy_lock(&watch->mutex);
  bool is_so = watch->transfers > 0 || watch->is_stopping;
  fy_unlock(&watch->mutex);
  return is_so;
}

static void *keep_watch(void *context) {
  fy_watch *watch = context;
  fy_run run;
  *fy_run_current() = &run;
  for (;;) {
    fy_signal_await(&watch->changed, has_transfers_or_stops, watch);
    int64_t left_ns;
    fy_lock(&watch->mutex);
    run = watch->run;
    bool is_stopping = watch->is_stopping;
    ferry_error *error = check_transfers(watch, &left_ns);
    fy_unlock(&watch->mutex);
    if (error != NULL || is_stopping) {
      *fy_run_current() = NULL;
      fy_watch_fail(watch, error);
      return NULL;
    }
    // Whatever ends this wait, the next pass finds out whether it concerns a transfer.
    ferry_error_destroy(ferry_event_wait(watch->stopped, left_ns, watch->cancel));
  }
}

ferry_error *fy_watch_start(fy_watch *watch, int32_t launch_id) {
  fy_run_enter(&watch->run, launch_id, FY_LAUNCHER_ORDINAL);
  FY_TRY(fy_run_cancel_for_any_thread(&watch->cancel));
  FY_TRY(ferry_event_create(&watch->stopped));
  ferry_error *error = fy_thread_start("ferry-channels", keep_watch, watch, &watch->thread);
  if (error != NULL) {
    ferry_event_release(watch->stopped);
  }
  return error;
}

static bool has_no_transfers(void *context) {
  fy_watch *watch = context;
  fy_lock(&watch->mutex);
  bool is_so = watch->transfers == 0;
  fy_unlock(&watch->mutex);
  return is_so;
}

ferry_error *fy_watch_stop(fy_watch *watch) {
  fy_lock(&watch->mutex);
  watch->is_stopping = true;
  fy_unlock(&watch->mutex);
  fy_signal_notify(&watch->changed);
  ferry_event_complete(watch->stopped, NULL);
  pthread_join(watch->thread, NULL);
  ferry_event_release(watch->stopped);

  watch->abandon(watch->context, NULL);
  fy_signal_await(&watch->changed, has_no_transfers, watch);
  return watch->failure;
}
