#include "base/wait.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"

enum {
  // Sleeping and waking cost about this much in a virtual machine, so spinning for as long at most
  // doubles the price. With less, two ends of a queue fall into taking turns to sleep.
  SPIN_NS = 50000,
  // Each look pulls a cache line away from the other side, so they are spaced out.
  MAX_PAUSES_BETWEEN_LOOKS = 64,
  SLEEPERS_ON_STACK = 10,
};

// One waiter's entry in one signal's list.
typedef struct fy_sleeper {
  fy_signal *signal;
  atomic_uint *woken;
  struct fy_sleeper *next;
  struct fy_sleeper **link; // What points here, or null once unlisted.
} fy_sleeper;

void fy_signal_wake_sleepers(fy_signal *signal) {
  atomic_store_explicit(&signal->waker_cpu, sched_getcpu() + 1, memory_order_relaxed);
  fy_lock(&signal->mutex);
  atomic_store(&signal->has_sleepers, false);
  for (fy_sleeper *sleeper = signal->sleepers; sleeper != NULL; sleeper = sleeper->next) {
    sleeper->link = NULL;
    atomic_store(sleeper->woken, 1);
    fy_futex_wake_one(sleeper->woken);
  }
  signal->sleepers = NULL;
  fy_unlock(&signal->mutex);
}

static void enlist(fy_sleeper *sleeper) {
  fy_signal *signal = sleeper->signal;
  fy_lock(&signal->mutex);
  sleeper->next = signal->sleepers;
  sleeper->link = &signal->sleepers;
  if (sleeper->next != NULL) {
    sleeper->next->link = &sleeper->next;
  }
  signal->sleepers = sleeper;
  atomic_store(&signal->has_sleepers, true);
  fy_unlock(&signal->mutex);
}

// Takes the mutex even when woken, because the waker may still be looking at the sleeper.
static void unlist(fy_sleeper *sleeper) {
  fy_signal *signal = sleeper->signal;
  fy_lock(&signal->mutex);
  if (sleeper->link != NULL) {
    *sleeper->link = sleeper->next;
    if (sleeper->next != NULL) {
      sleeper->next->link = sleeper->link;
    }
    atomic_store(&signal->has_sleepers, signal->sleepers != NULL);
  }
  fy_unlock(&signal->mutex);
}

typedef struct waiter {
  const fy_wait *wait;
  bool (*condition)(void *context);
  void *context;
  int64_t deadline_ns;
  ferry_error *error;
} waiter;

static bool is_over(waiter *self) {
  if (self->condition(self->context)) {
    return true;
  }
  self->error = fy_cancel_check(self->wait->fault);
  if (self->error == NULL) {
    self->error = fy_cancel_check(self->wait->cancel);
  }
  if (self->error == NULL && self->deadline_ns != FY_NEVER && fy_now_ns() >= self->deadline_ns) {
    self->error = fy_timed_out();
  }
  return self->error != NULL;
}

// Then spinning would only keep the other side from running.
static bool shares_cpu_with_waker(const fy_signal *signal) {
  return atomic_load_explicit(&signal->waker_cpu, memory_order_relaxed) == sched_getcpu() + 1;
}

static bool spin_until_over(waiter *self, int64_t give_up_ns) {
  int pauses = 8;
  while (!is_over(self)) {
    if (fy_now_ns() >= give_up_ns) {
      return false;
    }
    for (int pause = 0; pause < pauses; pause++) {
      fy_cpu_relax();
    }
    pauses = pauses < MAX_PAUSES_BETWEEN_LOOKS ? 2 * pauses : pauses;
  }
  return true;
}

static void sleep_until_over(waiter *self, fy_signal *const *signals, size_t count) {
  fy_sleeper on_stack[SLEEPERS_ON_STACK];
  ferry_cancel *latches[] = {self->wait->cancel, self->wait->fault};
  size_t most = count + FY_COUNT_OF(latches);
  fy_sleeper *sleepers = most <= SLEEPERS_ON_STACK ? on_stack : malloc(most * sizeof *sleepers);
  if (sleepers == NULL) {
    self->error = fy_out_of_memory();
    return;
  }

  atomic_uint woken;
  for (size_t i = 0; i < count; i++) {
    sleepers[i] = (fy_sleeper){.signal = signals[i], .woken = &woken};
  }
  for (size_t i = 0; i < FY_COUNT_OF(latches); i++) {
    if (latches[i] != NULL) {
      sleepers[count++] = (fy_sleeper){.signal = &latches[i]->triggered, .woken = &woken};
    }
  }

  for (bool over = false; !over;) {
    atomic_store(&woken, 0);
    for (size_t i = 0; i < count; i++) {
      enlist(&sleepers[i]);
    }
    over = is_over(self);
    if (!over) {
      fy_futex_wait(&woken, 0, self->deadline_ns);
    }
    for (size_t i = 0; i < count; i++) {
      unlist(&sleepers[i]);
    }
    over = over || is_over(self);
  }
  if (sleepers != on_stack) {
    free(sleepers);
  }
}

ferry_error *fy_wait_any(fy_wait *wait, fy_signal *const *signals, size_t count,
                         bool (*condition)(void *context), void *context) {
  waiter self = {.wait = wait, .condition = condition, .context = context, .deadline_ns = FY_NEVER};
  if (is_over(&self)) {
    return self.error;
  }
  if (wait->timeout_ns == 0) {
    return fy_timed_out();
  }

  int64_t start_ns = fy_now_ns();
  if (wait->timeout_ns > 0 && wait->timeout_ns < FY_NEVER - start_ns) {
    self.deadline_ns = start_ns + wait->timeout_ns - wait->waited_ns;
  }
  bool is_worth_spinning = count > 0 && !shares_cpu_with_waker(signals[0]);
  if (!is_worth_spinning || !spin_until_over(&self, start_ns + SPIN_NS)) {
    sleep_until_over(&self, signals, count);
  }
  wait->waited_ns += fy_now_ns() - start_ns;
  return self.error;
}

void fy_wait_forever(fy_signal *signal, bool (*condition)(void *context), void *context) {
  fy_wait wait = {.timeout_ns = FERRY_FOREVER};
  ferry_error_destroy(fy_wait_for(&wait, signal, condition, context));
}

static bool take_turn(void *context) {
  fy_turn *turn = context;
  return !atomic_exchange(&turn->is_taken, true);
}

void fy_turn_begin(fy_turn *turn) {
  fy_wait_forever(&turn->ended, take_turn, turn);
}

void fy_turn_end(fy_turn *turn) {
  atomic_store(&turn->is_taken, false);
  fy_signal_notify(&turn->ended);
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
  if (atomic_compare_exchange_strong(&cancel->reason, &none, reason)) {
    fy_signal_notify(&cancel->triggered);
  } else {
    ferry_error_destroy(reason);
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

void ferry_cancel_trigger(ferry_cancel *cancel, const char *reason) {
  if (cancel != NULL) {
    fy_cancel_latch(
        cancel, ferry_error_create(FERRY_CANCELLED, reason ? reason : "the wait was cancelled"));
  }
}

void ferry_cancel_destroy(ferry_cancel *cancel) {
  if (cancel != NULL) {
    ferry_error_destroy(atomic_load(&cancel->reason));
    free(cancel);
  }
}
