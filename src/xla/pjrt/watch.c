#include "xla/pjrt/watch.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "ferry/wait.h"

// No device has it, so a failure under this ordinal stops them all.
#define LAUNCHER_ORDINAL (-1)

void fy_watch_enter(fy_watch *watch, int64_t channel_id) {
  pthread_mutex_lock(&watch->mutex);
  if (watch->transfers++ == 0) {
    watch->progress_ns = fy_now_ns();
  }
  watch->latest_id = channel_id;
  pthread_mutex_unlock(&watch->mutex);
}

void fy_watch_leave(fy_watch *watch) {
  pthread_mutex_lock(&watch->mutex);
  watch->transfers--;
  watch->progress_ns = fy_now_ns();
  if (watch->is_stopping) {
    pthread_cond_broadcast(&watch->changed);
  }
  pthread_mutex_unlock(&watch->mutex);
}

void fy_watch_fail(fy_watch *watch, ferry_error *error) {
  pthread_mutex_lock(&watch->mutex);
  bool is_first = watch->failure == NULL && !watch->is_stopping;
  if (is_first) {
    watch->failure = error;
  }
  pthread_mutex_unlock(&watch->mutex);
  if (is_first) {
    fy_run_leave(&watch->run, error);
    watch->abandon(watch->context, error);
  } else {
    ferry_error_destroy(error);
  }
}

// Needs the mutex.
static ferry_error *check_transfers(const fy_watch *watch) {
  if (watch->transfers == 0) {
    return NULL;
  }
  FY_TRY(fy_run_check(&watch->run));
  if (watch->timeout_ns == FERRY_FOREVER || fy_now_ns() - watch->progress_ns < watch->timeout_ns) {
    return NULL;
  }
  return fy_error(FERRY_DEADLINE_EXCEEDED,
                  "no send or receive ended for the timeout of %g s, and the last to begin was on "
                  "channel %" PRId64 ". Does the program send every operand and receive every "
                  "result of each call?",
                  (double)watch->timeout_ns / FY_SECOND_NS, watch->latest_id);
}

static void *keep_watch(void *context) {
  fy_watch *watch = context;
  pthread_setname_np(pthread_self(), "ferry-channels");
  ferry_error *error = NULL;
  pthread_mutex_lock(&watch->mutex);
  while (!watch->is_stopping && (error = check_transfers(watch)) == NULL) {
    int64_t until_ns = fy_now_ns() + FY_RUN_CHECK_NS;
    struct timespec until = {until_ns / FY_SECOND_NS, until_ns % FY_SECOND_NS};
    pthread_cond_timedwait(&watch->changed, &watch->mutex, &until);
  }
  pthread_mutex_unlock(&watch->mutex);
  if (error != NULL) {
    fy_watch_fail(watch, error);
  }
  return NULL;
}

static void free_locks(fy_watch *watch) {
  pthread_cond_destroy(&watch->changed);
  pthread_mutex_destroy(&watch->mutex);
}

ferry_error *fy_watch_start(fy_watch *watch, int32_t launch_id) {
  fy_run_enter(&watch->run, launch_id, LAUNCHER_ORDINAL);
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&watch->changed, &monotonic);
  pthread_condattr_destroy(&monotonic);
  pthread_mutex_init(&watch->mutex, NULL);
  int failure = pthread_create(&watch->thread, NULL, keep_watch, watch);
  if (failure != 0) {
    free_locks(watch);
    return fy_error(FERRY_RESOURCE_EXHAUSTED, "a thread could not start: %s", strerror(failure));
  }
  return NULL;
}

ferry_error *fy_watch_stop(fy_watch *watch) {
  pthread_mutex_lock(&watch->mutex);
  watch->is_stopping = true;
  pthread_cond_broadcast(&watch->changed);
  pthread_mutex_unlock(&watch->mutex);
  pthread_join(watch->thread, NULL);

  watch->abandon(watch->context, NULL);
  pthread_mutex_lock(&watch->mutex);
  while (watch->transfers > 0) {
    pthread_cond_wait(&watch->changed, &watch->mutex);
  }
  pthread_mutex_unlock(&watch->mutex);
  free_locks(watch);
  return watch->failure;
}
