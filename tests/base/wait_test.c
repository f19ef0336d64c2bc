#include <sched.h>

#include "base/clock.h"
#include "base/fixtures.h"
#include "base/wait.h"
#include "support/failing_malloc.h"

enum {
  MILLISECOND_NS = 1000000,
  MANY_SIGNALS = 40, // More than a wait keeps on its stack.
};

// One wait for a token, on the first `signal_count` signals.
typedef struct waiting {
  fy_wait wait;
  size_t signal_count;
  fy_signal signals[MANY_SIGNALS];
  atomic_int tokens;
  ferry_error *result;
} waiting;

static bool take_token(void *context) {
  atomic_int *tokens = context;
  int seen = *tokens;
  while (seen > 0 && !atomic_compare_exchange_weak(tokens, &seen, seen - 1)) {
  }
  return seen > 0;
}

static ferry_error *wait_for_token(waiting *self) {
  fy_signal *signals[MANY_SIGNALS];
  for (size_t i = 0; i < MANY_SIGNALS; i++) {
    signals[i] = &self->signals[i];
  }
  return fy_wait_any(&self->wait, signals, self->signal_count, take_token, &self->tokens);
}

static void *wait_on_thread(void *context) {
  waiting *self = context;
  self->result = wait_for_token(self);
  return NULL;
}

static void await_sleeper(const fy_signal *signal) {
  while (!signal->has_sleepers) {
    sched_yield();
  }
}

static ferry_error *finish(waiting *self, pthread_t thread) {
  join_thread(thread);
  for (size_t i = 0; i < MANY_SIGNALS; i++) {
    assert_null(self->signals[i].sleepers);
    assert_false(self->signals[i].has_sleepers);
  }
  return self->result;
}

static void a_poll_takes_what_is_there_and_no_more(void **state) {
  (void)state;
  waiting self = {.signal_count = 1, .tokens = 2};
  assert_ok(wait_for_token(&self));
  assert_ok(wait_for_token(&self));
  assert_ptr_equal(wait_for_token(&self), fy_timed_out());
}

static void a_timeout_is_never_early_and_is_spent_across_waits(void **state) {
  (void)state;
  waiting self = {.wait.timeout_ns = 5 * MILLISECOND_NS, .signal_count = 1};
  int64_t start_ns = fy_now_ns();
  assert_ptr_equal(wait_for_token(&self), fy_timed_out());
  assert_in_range(self.wait.waited_ns, self.wait.timeout_ns, fy_now_ns() - start_ns);
  assert_null(self.signals[0].sleepers);

  const int64_t day_ns = 86400 * FY_SECOND_NS;
  self.wait = (fy_wait){.timeout_ns = day_ns, .waited_ns = day_ns - MILLISECOND_NS};
  assert_ptr_equal(wait_for_token(&self), fy_timed_out());
  assert_true(self.wait.waited_ns >= day_ns);
  self.tokens = 1;
  assert_ok(wait_for_token(&self));
}

static void any_signal_wakes_a_sleeper_whatever_its_timeout(void **state) {
  (void)state;
  const int64_t timeouts_ns[] = {FERRY_FOREVER, INT64_MAX, INT64_MAX / 2};
  for (size_t count = 1; count <= MANY_SIGNALS; count++) {
    waiting self = {.wait.timeout_ns = timeouts_ns[count % 3], .signal_count = count};
    pthread_t thread = start_thread(wait_on_thread, &self);
    await_sleeper(&self.signals[count - 1]);
    self.tokens = 1;
    fy_signal_notify(&self.signals[count * 2 / 3]);
    assert_ok(finish(&self, thread));
  }
}

static void a_notice_with_the_condition_false_does_not_end_the_wait(void **state) {
  (void)state;
  waiting self = {.wait.timeout_ns = FERRY_FOREVER, .signal_count = 2};
  pthread_t thread = start_thread(wait_on_thread, &self);
  for (int notice = 0; notice < 20; notice++) {
    await_sleeper(&self.signals[0]);
    fy_signal_notify(&self.signals[0]);
  }
  self.tokens = 1;
  fy_signal_notify(&self.signals[1]);
  assert_ok(finish(&self, thread));
  assert_int_equal(self.tokens, 0);
}

static ferry_cancel *new_cancel(void) {
  ferry_cancel *cancel = NULL;
  assert_ok(ferry_cancel_create(&cancel));
  return cancel;
}

static void a_cancel_or_a_fault_wakes_a_sleeper_with_its_reason(void **state) {
  (void)state;
  for (int is_fault = 0; is_fault < 2; is_fault++) {
    waiting self = {.wait = {FERRY_FOREVER, .cancel = new_cancel(), .fault = new_cancel()},
                    .signal_count = 1};
    pthread_t thread = start_thread(wait_on_thread, &self);
    ferry_cancel *latch = is_fault ? self.wait.fault : self.wait.cancel;
    await_sleeper(&latch->changed);
    ferry_cancel_trigger(latch, "enough");
    ferry_error *result = finish(&self, thread);
    ferry_cancel_destroy(self.wait.cancel);
    ferry_cancel_destroy(self.wait.fault);
    assert_fails(result, FERRY_CANCELLED, "enough");
  }
}

static void success_outranks_a_fault_then_a_cancel_then_a_timeout(void **state) {
  (void)state;
  waiting self = {.wait = {.cancel = new_cancel(), .fault = new_cancel()}, .signal_count = 1};
  ferry_cancel_trigger(self.wait.cancel, NULL);
  ferry_cancel_trigger(self.wait.cancel, "too late");
  assert_fails(wait_for_token(&self), FERRY_CANCELLED, "the wait was cancelled");
  fy_cancel_latch(self.wait.fault, fy_error(FERRY_INTERNAL, "device lost"));
  assert_fails(wait_for_token(&self), FERRY_INTERNAL, "device lost");
  self.tokens = 1;
  assert_ok(wait_for_token(&self));
  ferry_cancel_destroy(self.wait.cancel);
  ferry_cancel_destroy(self.wait.fault);
}

typedef struct checker {
  atomic_int calls;
  atomic_int failing_call; // The first that fails, counted from 1, or 0 for none.
} checker;

static ferry_error *check(void *context) {
  checker *self = context;
  bool fails = ++self->calls >= self->failing_call && self->failing_call > 0;
  return fails ? fy_error(FERRY_ABORTED, "the check says no") : NULL;
}

static waiting waiting_with_check(checker *context, int64_t interval_ns) {
  waiting self = {.wait.timeout_ns = FERRY_FOREVER, .signal_count = 1};
  assert_ok(ferry_cancel_create_with_check(check, context, interval_ns, &self.wait.cancel));
  return self;
}

static void a_check_is_called_at_its_interval_but_never_by_a_poll(void **state) {
  (void)state;
  checker context = {.failing_call = 3};
  waiting self = waiting_with_check(&context, MILLISECOND_NS);
  assert_fails(wait_for_token(&self), FERRY_ABORTED, "the check says no");
  assert_int_equal(context.calls, 3);
  assert_true(self.wait.waited_ns >= 2 * MILLISECOND_NS);

  self.wait = (fy_wait){.cancel = self.wait.cancel};
  assert_ptr_equal(wait_for_token(&self), fy_timed_out());
  assert_int_equal(context.calls, 3);

  // An error of the check's is not latched, and the checks do not renew the timeout.
  context.failing_call = 0;
  self.wait.timeout_ns = 5 * MILLISECOND_NS;
  assert_ptr_equal(wait_for_token(&self), fy_timed_out());
  ferry_cancel_destroy(self.wait.cancel);
}

static void with_no_interval_a_check_is_called_once_for_each_recheck(void **state) {
  (void)state;
  checker context = {.failing_call = 20};
  waiting self = waiting_with_check(&context, FERRY_FOREVER);
  pthread_t thread = start_thread(wait_on_thread, &self);
  for (int calls = 1; calls < context.failing_call; calls++) {
    while (context.calls < calls) {
      sched_yield();
    }
    fy_signal_notify(&self.signals[0]);
    assert_int_equal(context.calls, calls);
    ferry_cancel_recheck(self.wait.cancel);
  }
  assert_fails(finish(&self, thread), FERRY_ABORTED, "the check says no");
  ferry_cancel_destroy(self.wait.cancel);
}

// A signal handler may have interrupted the very thread that holds the list of sleepers.
static void a_recheck_that_finds_the_list_locked_still_wakes_every_sleeper(void **state) {
  (void)state;
  checker context = {0};
  waiting self = waiting_with_check(&context, FERRY_FOREVER);
  ferry_cancel *cancel = self.wait.cancel;
  pthread_t thread = start_thread(wait_on_thread, &self);
  await_sleeper(&cancel->changed);
  fy_lock(&cancel->changed.mutex);
  context.failing_call = 1;
  ferry_cancel_recheck(cancel);
  fy_unlock(&cancel->changed.mutex);

  atomic_int token = 1;
  assert_true(
      fy_signal_sleep(&(fy_sleeper){.signal = &cancel->changed}, 1, FY_NEVER, take_token, &token));
  assert_fails(finish(&self, thread), FERRY_ABORTED, "the check says no");
  ferry_cancel_destroy(cancel);
}

static void *complete_event(void *event) {
  ferry_error *error = fy_error(FERRY_DATA_LOSS, "it went wrong");
  ferry_event_complete(event, error);
  ferry_error_destroy(error);
  return NULL;
}

static void a_user_event_gives_its_first_outcome_to_every_wait(void **state) {
  (void)state;
  ferry_event *event = NULL;
  assert_ok(ferry_event_create(&event));
  assert_fails(ferry_event_wait(event, MILLISECOND_NS, NULL), FERRY_DEADLINE_EXCEEDED, "timed out");
  pthread_t thread = start_thread(complete_event, event);
  assert_fails(ferry_event_wait(event, FERRY_FOREVER, NULL), FERRY_DATA_LOSS, "it went wrong");
  ferry_event_complete(event, NULL);
  assert_fails(ferry_event_wait(event, 0, NULL), FERRY_DATA_LOSS, "it went wrong");
  ferry_event_release(event);
  pthread_join(thread, NULL);
}

static void bad_arguments_are_refused_and_null_is_accepted(void **state) {
  (void)state;
  assert_ok(fy_timeout_check(FERRY_FOREVER));
  assert_ok(fy_timeout_check(0));
  assert_fails(fy_timeout_check(-2), FERRY_INVALID_ARGUMENT, "-2 ns");
  assert_fails(ferry_cancel_create(NULL), FERRY_INVALID_ARGUMENT, "out_cancel is null");
  ferry_cancel *cancel = NULL;
  assert_fails(ferry_cancel_create_with_check(NULL, NULL, 1, &cancel), FERRY_INVALID_ARGUMENT,
               "check is null");
  assert_fails(ferry_cancel_create_with_check(check, NULL, 0, &cancel), FERRY_INVALID_ARGUMENT,
               "0 ns");
  assert_fails(ferry_event_create(NULL), FERRY_INVALID_ARGUMENT, "out_event is null");
  assert_null(fy_cancel_reason(NULL));
  ferry_cancel_recheck(NULL);
  ferry_event_complete(NULL, NULL);
  ferry_cancel_trigger(NULL, "nobody");
  ferry_cancel_destroy(NULL);
}

static void a_failed_malloc_is_an_error(void **state) {
  (void)state;
  ferry_cancel *cancel = NULL;
  malloc_fail_after(0);
  assert_fails(ferry_cancel_create(&cancel), FERRY_RESOURCE_EXHAUSTED, "out of host memory");
  waiting self = {.wait.timeout_ns = FERRY_FOREVER, .signal_count = MANY_SIGNALS};
  malloc_fail_after(0);
  assert_fails(wait_for_token(&self), FERRY_RESOURCE_EXHAUSTED, "out of host memory");
}

enum {
  RUNNERS = 4,
  LAPS = 1000,
};

typedef struct relay {
  fy_signal passed;
  atomic_size_t arrivals;
  atomic_int batons[RUNNERS];
  int legs; // Guarded by holding the baton.
} relay;

// Holds the baton for anything up to twice a waiter's spin, so that notices land before, in and
// after the step from spinning to sleeping.
static void *run_legs(void *context) {
  relay *race = context;
  size_t runner = race->arrivals++;
  for (int lap = 0; lap < LAPS; lap++) {
    fy_signal_await(&race->passed, take_token, &race->batons[runner]);
    int64_t pass_ns = fy_now_ns() + race->legs++ % 40 * 1000;
    while (fy_now_ns() < pass_ns) {
      fy_cpu_relax();
    }
    race->batons[(runner + 1) % RUNNERS] = 1;
    fy_signal_notify(&race->passed);
  }
  return NULL;
}

static void no_wake_up_is_lost_among_sleepers_on_one_signal(void **state) {
  (void)state;
  relay race = {.batons = {1}};
  run_threads(RUNNERS, run_legs, &race);
  assert_int_equal(race.legs, RUNNERS * LAPS);
  assert_null(race.passed.sleepers);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_poll_takes_what_is_there_and_no_more),
      cmocka_unit_test(a_timeout_is_never_early_and_is_spent_across_waits),
      cmocka_unit_test(any_signal_wakes_a_sleeper_whatever_its_timeout),
      cmocka_unit_test(a_notice_with_the_condition_false_does_not_end_the_wait),
      cmocka_unit_test(a_cancel_or_a_fault_wakes_a_sleeper_with_its_reason),
      cmocka_unit_test(success_outranks_a_fault_then_a_cancel_then_a_timeout),
      cmocka_unit_test(bad_arguments_are_refused_and_null_is_accepted),
      cmocka_unit_test(a_check_is_called_at_its_interval_but_never_by_a_poll),
      cmocka_unit_test(with_no_interval_a_check_is_called_once_for_each_recheck),
      cmocka_unit_test(a_recheck_that_finds_the_list_locked_still_wakes_every_sleeper),
      cmocka_unit_test(a_user_event_gives_its_first_outcome_to_every_wait),
      cmocka_unit_test(a_failed_malloc_is_an_error),
      cmocka_unit_test(no_wake_up_is_lost_among_sleepers_on_one_signal),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
