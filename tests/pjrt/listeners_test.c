// The order in which an execution's end is reported, on the stand-in plugin.
#include <semaphore.h>

#include "pjrt/standin_rig.h"

static atomic_int completions;
static atomic_int failures;

static ferry_error *fail_if_odd(int xla_ordinal, int launch_id) {
  (void)xla_ordinal;
  return launch_id % 2 == 1 ? ferry_error_create(FERRY_INTERNAL, "an odd launch") : NULL;
}

static void count(void *context, const ferry_error *error) {
  ++*(int *)context;
  atomic_fetch_add(&failures, error != NULL);
}

static void an_accepted_execution_completes_once_and_a_refused_one_never(void **state) {
  (void)state;
  enum {
    COUNT = 40
  };
  plugin->custom_call = fail_if_odd;
  atomic_store(&failures, 0);
  ferry_pjrt_executable *programs[] = {rig_compile(ON_VECTOR CUSTOM_CALL, 1),
                                       rig_compile(ON_VECTOR CUSTOM_CALL, 2)};
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1)), FROM_HOST(VECTOR(2))};
  int calls[COUNT] = {0};
  ferry_pjrt_execution *execution = NULL;
  for (size_t i = 0; i < COUNT; i++) {
    size_t devices = 1 + i / 2 % 2;
    ferry_pjrt_execute_options options = {.struct_size = sizeof options,
                                          .launch_id = (int64_t)i + 2,
                                          .done = count,
                                          .context = &calls[i]};
    ferry_pjrt_execution_release(execution);
    assert_fails(
        ferry_pjrt_execution_start(programs[devices - 1], arguments, 0, &options, &execution),
        FERRY_INVALID_ARGUMENT, "0 leaves");
    assert_ok(ferry_pjrt_execution_start(programs[devices - 1], arguments, devices, &options,
                                         &execution));
  }
  assert_fails(rig_finish(execution, NULL, 0), FERRY_INTERNAL, "an odd launch");
  for (size_t i = 0; i < COUNT; i++) {
    assert_int_equal(calls[i], 1);
  }
  assert_int_equal(atomic_load(&failures), COUNT / 2);
}

static sem_t has_begun;
static sem_t may_return;
static ferry_error *seen_by_completion[2];

static void take(sem_t *semaphore) {
  while (sem_wait(semaphore) != 0) {
  }
}

static void linger(void *feed, const ferry_error *error) {
  (void)error;
  seen_by_completion[0] = ferry_outfeed_get(feed, NULL, 0, NULL, 0, NULL);
  seen_by_completion[1] = ferry_pjrt_client_destroy(rig.client);
  sem_post(&has_begun);
  take(&may_return);
  atomic_fetch_add(&completions, 1);
}

static void the_feeds_close_then_the_completion_runs_then_waits_end(void **state) {
  (void)state;
  plugin->custom_call = fail_if_odd;
  assert_int_equal(sem_init(&has_begun, 0, 0), 0);
  assert_int_equal(sem_init(&may_return, 0, 0), 0);
  ferry_outfeed *out = rig_outfeed(0, "out");
  ferry_pjrt_execute_options options = {.struct_size = sizeof options,
                                        .launch_id = 1,
                                        .outfeeds = &out,
                                        .outfeed_count = 1,
                                        .done = linger,
                                        .context = out};
  ferry_pjrt_execution *execution;
  assert_ok(ferry_pjrt_execution_start(rig_compile(ON_VECTOR CUSTOM_CALL, 0), &FROM_HOST(VECTOR(1)),
                                       1, &options, &execution));
  take(&has_begun);
  assert_fails(seen_by_completion[0], FERRY_INTERNAL, "running a program: an odd launch");
  assert_fails(seen_by_completion[1], FERRY_FAILED_PRECONDITION, "called from inside");
  assert_fails(ferry_pjrt_execution_wait(execution, 0, NULL), FERRY_DEADLINE_EXCEEDED, "not ended");
  sem_post(&may_return);
  assert_fails(rig_finish(execution, NULL, 0), FERRY_INTERNAL, "an odd launch");
  assert_int_equal(atomic_load(&completions), 1);
}

static void neither_a_refusal_nor_a_plain_success_closes_a_feed(void **state) {
  (void)state;
  ferry_infeed *feeds[] = {rig_infeed(0, "in"), NULL};
  ferry_pjrt_executable *program = rig_compile(ON_VECTOR, 0);
  ferry_pjrt_execute_options options = {
      .struct_size = sizeof options, .infeeds = feeds, .infeed_count = 2, .close_on_success = 1};
  assert_fails(rig_run(program, &FROM_HOST(VECTOR(1)), 1, &options, NULL, 0),
               FERRY_INVALID_ARGUMENT, "infeeds[1] is null");
  options.infeed_count = 1;
  options.outfeed_count = 1;
  assert_fails(rig_run(program, &FROM_HOST(VECTOR(1)), 1, &options, NULL, 0),
               FERRY_INVALID_ARGUMENT, "outfeeds[0] is null");
  options.outfeed_count = 0;
  options.close_on_success = 0;
  assert_ok(rig_run(program, &FROM_HOST(VECTOR(1)), 1, &options, NULL, 0));
  rig_put(feeds[0], VECTOR(1));

  options.close_on_success = 1;
  assert_ok(rig_run(program, &FROM_HOST(VECTOR(1)), 1, &options, NULL, 0));
  ferry_view view = rig_view(VECTOR(2));
  assert_fails(ferry_infeed_put(feeds[0], NULL, &view, 1, 0, NULL), FERRY_OUT_OF_RANGE, "closed");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      standin_test(an_accepted_execution_completes_once_and_a_refused_one_never),
      standin_test(the_feeds_close_then_the_completion_runs_then_waits_end),
      standin_test(neither_a_refusal_nor_a_plain_success_closes_a_feed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
