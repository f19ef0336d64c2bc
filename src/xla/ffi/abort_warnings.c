#include "xla/ffi/abort_warnings.h"

#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/numbers.h"
#include "xla/ffi/diagnosis.h"
#include "xla/ffi/sequences.h"
#include "xla/hash.h"

typedef struct warning_hook {
  ferry_log_fn *warn;
  void *context;
} warning_hook;

static fy_mutex hook_mutex;
static warning_hook hook;
static _Atomic int64_t long_wait_ns = FERRY_FOREVER;

void ferry_xla_set_abort_warning_hook(ferry_log_fn *warn, void *context, int64_t wait_ns) {
  fy_lock(&hook_mutex);
  hook = (warning_hook){warn, context};
  atomic_store(&long_wait_ns, warn ? wait_ns : FERRY_FOREVER);
  fy_unlock(&hook_mutex);
}

// Takes `cause`. It comes last, since a function's may end in a traceback.
static void warn(const fy_call *call, ferry_error *cause) {
  fy_lock(&hook_mutex);
  warning_hook current = hook;
  fy_unlock(&hook_mutex);
  cause = fy_error_wrap(fy_call_explain(call, cause),
                        "other devices may be left waiting in a collective, where XLA can abort "
                        "the process");
  if (current.warn != NULL) {
    current.warn(current.context, ferry_error_message(cause));
  }
  ferry_error_destroy(cause);
}

void fy_warn_of_failure(const fy_call *call, const ferry_error *error) {
  ferry_error *stop = fy_run_check_wait(&call->run);
  if (stop != NULL) { // A call that is stopped from outside is not the cause.
    ferry_error_destroy(stop);
    return;
  }
  const char *message = ferry_error_message(error);
  ferry_xla_sequence *sequence = call->run.sequence;
  if (sequence == NULL) {
    warn(call, ferry_error_create(ferry_error_code(error), message));
    return;
  }
  // Several devices can fail alike, and so can every launch of a loop that ignores its results.
  // The lines after the first, such as a traceback, may still differ.
  uint64_t hash = fy_hash_bytes(message, strcspn(message, "\n"));
  atomic_fetch_add(&sequence->warning_calls, 1);
  if (atomic_exchange(&sequence->latest_warning, hash) != hash) {
    warn(call, ferry_error_create(ferry_error_code(error), message));
  }
  // No device fails ahead of the warning, since its caller might then end the process.
  atomic_fetch_sub(&sequence->warning_calls, 1);
  while (atomic_load(&sequence->warning_calls) > 0) {
    nanosleep(&(struct timespec){.tv_nsec = FY_SECOND_NS / 1000}, NULL);
  }
}

// While all the devices wait on feeds, as they do for a slow loader, none is in a collective.
static bool are_all_waiting(const ferry_xla_sequence *sequence) {
  return sequence != NULL && atomic_load(&sequence->waiting_calls) >= sequence->device_count;
}

static void look(fy_wait_watch *base) {
  fy_feed_watch *watch = FY_CONTAINER_OF(base, fy_feed_watch, base);
  ferry_xla_sequence *sequence = watch->call->run.sequence;
  int64_t now_ns = fy_now_ns();
  int64_t limit_ns = atomic_load(&long_wait_ns);
  if (watch->started_ns == 0) {
    watch->started_ns = watch->alone_ns = now_ns;
    if (sequence != NULL) {
      atomic_fetch_add(&sequence->waiting_calls, 1);
    }
  } else if (are_all_waiting(sequence)) {
    watch->alone_ns = now_ns;
  } else if (!watch->has_warned && limit_ns >= 0 && now_ns - watch->alone_ns >= limit_ns) {
    watch->has_warned = true;
    warn(watch->call,
         fy_diagnose_long_wait(watch->link, watch->call, watch->use, now_ns - watch->started_ns));
  }
}

void fy_feed_watch_begin(fy_feed_watch *watch, fy_call *call, const fy_feed_link *link,
                         const fy_feed_use *use) {
  *watch = (fy_feed_watch){.base = {look}, .call = call, .link = link, .use = use};
  call->run.watch = &watch->base;
}

void fy_feed_watch_end(const fy_feed_watch *watch, fy_call *call) {
  call->run.watch = NULL;
  if (watch->started_ns != 0 && call->run.sequence != NULL) {
    atomic_fetch_sub(&call->run.sequence->waiting_calls, 1);
  }
}
