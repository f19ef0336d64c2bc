#include "base/wait.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/numbers.h"

enum {
  SLEEPERS_ON_STACK = 12
};

typedef struct waiter {
  ferry_cancel *latches[3];
  fy_condition_fn *condition;
  void *context;
  ferry_cancel *checked; // The caller's cancel, once its check has been called.
  unsigned rechecks;     // The value of `checked->rechecks` before that call.
  bool is_over;
  ferry_error *error;
} waiter;

static bool should_wake(void *context) {
  waiter *self = context;
  self->is_over = self->condition(self->context);
  for (size_t i = 0; !self->is_over && i < FY_COUNT_OF(self->latches); i++) {
    self->error = fy_cancel_reason(self->latches[i]);
    self->is_over = self->error != NULL;
  }
  return self->is_over ||
         (self->checked != NULL && atomic_load(&self->checked->rechecks) != self->rechecks);
}

// The check runs while the thread is in no signal's list, because an interpreter may end the thread
// inside it.
static ferry_error *sleep_between_checks(waiter *self, ferry_cancel *cancel, fy_sleeper *sleepers,
                                         size_t count, int64_t deadline_ns) {
  do {
    int64_t until_ns = deadline_ns;
    if (cancel != NULL && cancel->check != NULL) {
      self->checked = cancel;
      self->rechecks = atomic_load(&cancel->rechecks);
      FY_TRY(cancel->check(cancel->context));
      until_ns = fy_earlier(deadline_ns, fy_deadline(fy_now_ns(), cancel->interval_ns));
    }
    fy_signal_sleep(sleepers, count, until_ns, should_wake, self);
  } while (!self->is_over && fy_now_ns() < deadline_ns);
  if (!self->is_over) {
    should_wake(self);
  }
  return self->is_over ? self->error : fy_timed_out();
}

static ferry_error *sleep_on(waiter *self, ferry_cancel *cancel, fy_signal *const *signals,
                             size_t count, int64_t deadline_ns) {
  fy_sleeper on_stack[SLEEPERS_ON_STACK];
  size_t most = count + FY_COUNT_OF(self->latches);
  fy_sleeper *sleepers = most <= SLEEPERS_ON_STACK ? on_stack : malloc(most * sizeof *sleepers);
  if (sleepers == NULL) {
    return fy_out_of_memory();
  }
  for (size_t i = 0; i < count; i++) {
    sleepers[i].signal = signals[i];
  }
  for (size_t i = 0; i < FY_COUNT_OF(self->latches); i++) {
    if (self->latches[i] != NULL) {
      sleepers[count++].signal = &self->latches[i]->changed;
    }
  }
  ferry_error *error = sleep_between_checks(self, cancel, sleepers, count, deadline_ns);
  if (sleepers != on_stack) {
    free(sleepers);
  }
  return error;
}

ferry_error *fy_wait_any(fy_wait *wait, fy_signal *const *signals, size_t count,
                         fy_condition_fn *condition, void *context) {
  waiter self = {{wait->closed, wait->fault, wait->cancel}, condition, .context = context};
  if (should_wake(&self)) {
    return self.error;
  }
  if (wait->timeout_ns == 0) {
    return fy_timed_out();
  }
  if (wait->totals != NULL && wait->waited_ns == 0) {
    atomic_fetch_add_explicit(&wait->totals->count, 1, memory_order_relaxed);
  }
  int64_t start_ns = fy_now_ns();
  int64_t deadline_ns = fy_deadline(start_ns - wait->waited_ns, wait->timeout_ns);
  ferry_error *error = fy_signal_spin(signals[0], deadline_ns, should_wake, &self)
                           ? self.error
                           : sleep_on(&self, wait->cancel, signals, count, deadline_ns);
  int64_t waited_ns = fy_now_ns() - start_ns;
  wait->waited_ns += waited_ns;
  if (wait->totals != NULL) {
    atomic_fetch_add_explicit(&wait->totals->ns, (uint64_t)waited_ns, memory_order_relaxed);
  }
  return error;
}

ferry_error *fy_timeout_check(int64_t timeout_ns) {
  if (timeout_ns < FERRY_FOREVER) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the timeout is %" PRId64 " ns; pass 0 to poll or -1 to wait for ever",
                    timeout_ns);
  }
  return NULL;
}

void fy_cancel_latch(ferry_cancel *cancel, ferry_error *reason) {
  ferry_error *none = NULL;
  if (!atomic_compare_exchange_strong(&cancel->reason, &none, reason)) {
    ferry_error_destroy(reason);
  } else if (!fy_in_forked_child) {
    fy_signal_notify(&cancel->changed);
  }
}

ferry_error *ferry_cancel_create(ferry_cancel **out_cancel) {
  FY_REQUIRE(out_cancel);
  ferry_cancel *cancel = calloc(1, sizeof *cancel);
  if (cancel == NULL) {
    return fy_out_of_memory();
  }
  *out_cancel = cancel;
  return NULL;
}

ferry_error *ferry_cancel_create_with_check(ferry_cancel_check_fn *check, void *context,
                                            int64_t interval_ns, ferry_cancel **out_cancel) {
  FY_REQUIRE(check);
  FY_REQUIRE(out_cancel);
  if (interval_ns <= 0 && interval_ns != FERRY_FOREVER) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the cancel's interval is %" PRId64 " ns; it must be positive, or -1 for none",
                    interval_ns);
  }
  FY_TRY(ferry_cancel_create(out_cancel));
  **out_cancel = (ferry_cancel){.check = check, .context = context, .interval_ns = interval_ns};
  return NULL;
}

void ferry_cancel_trigger(ferry_cancel *cancel, const char *reason) {
  if (cancel != NULL) {
    fy_cancel_latch(
        cancel, ferry_error_create(FERRY_CANCELLED, reason ? reason : "the wait was cancelled"));
  }
}

void ferry_cancel_recheck(ferry_cancel *cancel) {
  // In a forked child the sleepers lie on the stacks of threads that are gone.
  if (cancel != NULL && !fy_in_forked_child) {
    int saved_errno = errno;
    atomic_fetch_add(&cancel->rechecks, 1);
    fy_signal_notify_without_blocking(&cancel->changed);
    errno = saved_errno;
  }
}

void ferry_cancel_destroy(ferry_cancel *cancel) {
  if (cancel != NULL) {
    ferry_error_destroy(atomic_load(&cancel->reason));
    free(cancel);
  }
}
