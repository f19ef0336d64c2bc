// A program that fails on a real plugin while the host waits on its feeds.
#include <pthread.h>
#include <sched.h>

#include "pjrt/front_end.h"
#include "pjrt/programs.h"

// Each waits for an item of "gate", and then fails ahead of its write to "out".
#define FAILING(call)                                                                              \
  PROGRAM("() {\n"                                                                                 \
          "  %open = stablehlo.custom_call @ferry_infeed_read()" FERRY_CALL ",\n"                  \
          "    feed = \"gate\", shape = \"s32[4]\"}} : () -> !vector\n"                            \
          "  %first = stablehlo.custom_call " call "}} : (!vector) -> !vector\n"                   \
          "  stablehlo.custom_call @ferry_outfeed_write(%first)" FERRY_CALL ",\n"                  \
          "    feed = \"out\", shape = \"s32[4]\"}} : (!vector) -> ()\n"                           \
          "  return }")
static const char fails_in_ferry[] =
    FAILING("@ferry_host_callback(%open)" FERRY_CALL
            ", function = \"missing\", operands = \"s32[4]\", results = \"s32[4]\"");
static const char fails_in_xla[] = FAILING("@give_up(%open)" FERRY_CALL);

// A reader of an empty outfeed, and a producer at a full infeed.
typedef struct waiters {
  ferry_infeed *in;
  ferry_outfeed *out;
  pthread_t threads[2];
} waiters;

static void *put_until_refused(void *feed) {
  ferry_view view = rig_view(VECTOR(1));
  ferry_error *error;
  while ((error = ferry_infeed_put(feed, NULL, &view, 1, FERRY_FOREVER, NULL)) == NULL) {
  }
  return error;
}

static void *get_one(void *feed) {
  ferry_view view = rig_view(VECTOR(0));
  return ferry_outfeed_get(feed, &view, 1, NULL, FERRY_FOREVER, NULL);
}

// Returns once both are waiting.
static ferry_pjrt_execute_options begin_waiting(waiters *self) {
  self->in = rig_infeed(0, "in");
  self->out = rig_outfeed(0, "out");
  assert_int_equal(pthread_create(&self->threads[0], NULL, put_until_refused, self->in), 0);
  assert_int_equal(pthread_create(&self->threads[1], NULL, get_one, self->out), 0);
  ferry_feed_stats in = {.struct_size = sizeof in};
  ferry_feed_stats out = {.struct_size = sizeof out};
  while (in.host_waits == 0 || out.host_waits == 0) {
    sched_yield();
    assert_ok(ferry_infeed_get_stats(self->in, &in));
    assert_ok(ferry_outfeed_get_stats(self->out, &out));
  }
  return (ferry_pjrt_execute_options){.struct_size = sizeof(ferry_pjrt_execute_options),
                                      .infeeds = &self->in,
                                      .infeed_count = 1,
                                      .outfeeds = &self->out,
                                      .outfeed_count = 1};
}

// Takes the execution's `error`, which both must have been given.
static void assert_woken_by(waiters *self, ferry_error *error, const char *phrase) {
  for (size_t i = 0; i < 2; i++) {
    void *given;
    assert_int_equal(pthread_join(self->threads[i], &given), 0);
    assert_fails(given, ferry_error_code(error), ferry_error_message(error));
  }
  assert_fails(error, ferry_error_code(error), "running a program", phrase);
}

static void a_failure_in_ferrys_handler_wakes_the_waiters(void **state) {
  (void)state;
  waiters host;
  ferry_pjrt_execute_options options = begin_waiting(&host);
  rig_put(rig_infeed(0, "gate"), VECTOR(0));
  ferry_error *error = rig_run(rig_compile(fails_in_ferry, 0), NULL, 0, &options, NULL, 0);
  assert_int_equal(ferry_error_code(error), FERRY_NOT_FOUND);
  assert_woken_by(&host, error, "no function named \"missing\"");
}

static void a_failure_in_another_handler_wakes_the_waiters(void **state) {
  (void)state;
  front_register_handlers();
  waiters host;
  ferry_pjrt_execute_options options = begin_waiting(&host);
  rig_put(rig_infeed(0, "gate"), VECTOR(0));
  assert_woken_by(&host, rig_run(rig_compile(fails_in_xla, 0), NULL, 0, &options, NULL, 0),
                  "the front end gave up");
}

static void a_launch_that_the_plugin_refuses_wakes_the_waiters(void **state) {
  (void)state;
  PJRT_Buffer *handle = front_vector(0, VECTOR(1));
  ferry_pjrt_argument argument = {.donate = true};
  assert_ok(
      ferry_pjrt_buffer_wrap(rig.client, handle, NULL, FERRY_FOREVER, NULL, &argument.buffer));
  CALL_PJRT(PJRT_Buffer_Delete, &(PJRT_Buffer_Delete_Args){.buffer = handle});
  waiters host;
  ferry_pjrt_execute_options options = begin_waiting(&host);
  assert_woken_by(&host, rig_run(rig_compile(WRITE_ITEM, 0), &argument, 1, &options, NULL, 0),
                  "deleted or donated");
  front_destroy(handle);
}

// ferry's handlers never see the second replica's failure, and the first waits at its gate.
static void a_failure_outside_ferry_ends_another_replicas_wait(void **state) {
  (void)state;
  if (rig_is_gpu()) {
    print_message("A GPU plugin reports no device's failure until all have returned.\n");
    skip();
  }
  front_register_handlers();
  waiters host;
  ferry_pjrt_execute_options options = begin_waiting(&host);
  rig_infeed(0, "gate");
  rig_put(rig_infeed(1, "gate"), VECTOR(0));
  assert_woken_by(&host, rig_run(rig_compile(fails_in_xla, 2), NULL, 0, &options, NULL, 0),
                  "the front end gave up");
}

static void a_success_ends_the_data_behind_its_last_message(void **state) {
  (void)state;
  ferry_outfeed *out = rig_outfeed(0, "out");
  ferry_pjrt_executable *write = rig_compile(WRITE_ITEM, 0);
  ferry_pjrt_execute_options options = {
      .struct_size = sizeof options, .outfeeds = &out, .outfeed_count = 1};
  for (int32_t i = 0; i < 3; i++) {
    options.close_on_success = i == 2;
    ferry_pjrt_execution *execution;
    assert_ok(ferry_pjrt_execution_start(write, &FROM_HOST(VECTOR(i)), 1, &options, &execution));
    ferry_pjrt_execution_release(execution);
  }
  int32_t values[LENGTH];
  ferry_view view = rig_view(values);
  for (int32_t i = 0; i < 3; i++) {
    assert_ok(ferry_outfeed_get(out, &view, 1, NULL, FERRY_FOREVER, NULL));
    assert_int_equal(values[0], i);
  }
  assert_fails(ferry_outfeed_get(out, &view, 1, NULL, FERRY_FOREVER, NULL), FERRY_OUT_OF_RANGE,
               "closed");
}

typedef struct report {
  ferry_pjrt_execution *execution;
  ferry_buffer *result;
  ferry_event *taken;
} report;

static void take_and_release(void *context, const ferry_error *error) {
  report *self = context;
  ferry_error_destroy(rig_finish(self->execution, &self->result, 1));
  ferry_event_complete(self->taken, error);
}

static void a_completion_gets_the_results_or_the_error(void **state) {
  (void)state;
  ferry_pjrt_executable *add_item = rig_compile(ADD_ITEM, 0);
  report ends[2] = {0};
  for (size_t i = 0; i < 2; i++) {
    ferry_pjrt_execute_options options = {.struct_size = sizeof options,
                                          .device = rig.devices[i],
                                          .done = take_and_release,
                                          .context = &ends[i]};
    if (i == 1) {
      rig_put(rig_infeed(1, "in"), VECTOR(10));
    }
    assert_ok(ferry_event_create(&ends[i].taken));
    assert_ok(ferry_pjrt_execution_start(add_item, &FROM_HOST(VECTOR(1)), 1, &options,
                                         &ends[i].execution));
  }
  assert_fails(ferry_event_wait(ends[0].taken, FERRY_FOREVER, NULL), FERRY_NOT_FOUND,
               "running a program", "\"in\"");
  assert_null(ends[0].result);
  assert_ok(ferry_event_wait(ends[1].taken, FERRY_FOREVER, NULL));
  rig_assert_vector(ends[1].result, VECTOR(11));
  ferry_event_release(ends[0].taken);
  ferry_event_release(ends[1].taken);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      front_test(a_failure_in_ferrys_handler_wakes_the_waiters),
      front_test(a_failure_in_another_handler_wakes_the_waiters),
      front_test(a_launch_that_the_plugin_refuses_wakes_the_waiters),
      front_test(a_failure_outside_ferry_ends_another_replicas_wait),
      front_test(a_success_ends_the_data_behind_its_last_message),
      front_test(a_completion_gets_the_results_or_the_error),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
