// When and where a program runs on a real plugin, and how it fails.
#include <sched.h>

#include "pjrt/programs.h"
#include "pjrt/rig.h"

static ferry_pjrt_execution *start_on(size_t device, ferry_pjrt_executable *executable,
                                      int32_t *values) {
  ferry_pjrt_execute_options options = {.struct_size = sizeof options,
                                        .device = rig.devices[device]};
  ferry_pjrt_execution *execution;
  assert_ok(ferry_pjrt_execution_start(executable, &FROM_HOST(values), 1, &options, &execution));
  return execution;
}

static void assert_result(ferry_pjrt_execution *execution, const int32_t *expected) {
  ferry_buffer *result;
  assert_ok(rig_finish(execution, &result, 1));
  rig_assert_vector(result, expected);
}

static void the_thread_that_starts_a_program_can_feed_it(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed(0, "in");
  int32_t values[] = {1, 2, 3, 4};
  ferry_pjrt_execution *execution = start_on(0, rig_compile(ADD_ITEM, 0), values);
  memset(values, 0, sizeof values);
  assert_fails(ferry_pjrt_execution_wait(execution, 0, NULL), FERRY_DEADLINE_EXCEEDED,
               "waiting for a program: it has not ended after 0 s");
  assert_fails(ferry_pjrt_execution_wait(execution, 1000, NULL), FERRY_DEADLINE_EXCEEDED,
               "waiting for a program: it has not ended after 1e-06 s");
  ferry_cancel *cancel;
  assert_ok(ferry_cancel_create(&cancel));
  ferry_cancel_trigger(cancel, "enough");
  assert_fails(ferry_pjrt_execution_wait(execution, FERRY_FOREVER, cancel), FERRY_CANCELLED,
               "waiting for a program: enough");
  ferry_cancel_destroy(cancel);

  rig_put(in, VECTOR(10, 10, 10, 10));
  assert_ok(ferry_pjrt_execution_wait(execution, FERRY_FOREVER, NULL));
  assert_result(execution, VECTOR(11, 12, 13, 14));
}

static void a_device_runs_its_programs_in_order(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed(0, "in");
  ferry_pjrt_executable *add_item = rig_compile(ADD_ITEM, 0);
  ferry_pjrt_execution *executions[20];
  for (int32_t i = 0; i < 20; i++) {
    executions[i] = start_on(0, add_item, VECTOR(i));
  }
  for (int32_t i = 0; i < 20; i++) {
    rig_put(in, VECTOR(0, i));
  }
  for (int32_t i = 19; i >= 0; i--) {
    assert_result(executions[i], VECTOR(i, i));
  }
}

static void a_chosen_device_does_not_wait_for_another(void **state) {
  (void)state;
  ferry_infeed *feeds[] = {rig_infeed(0, "in"), rig_infeed(1, "in")};
  ferry_pjrt_executable *add_item = rig_compile(ADD_ITEM, 0);
  ferry_pjrt_execution *blocked = start_on(0, add_item, VECTOR(1));
  rig_put(feeds[1], VECTOR(20));
  ferry_buffer *result;
  assert_ok(rig_finish(start_on(1, add_item, VECTOR(2)), &result, 1));
  assert_ptr_equal(ferry_buffer_device(result), rig.devices[1]);
  rig_assert_vector(result, VECTOR(22));
  rig_put(feeds[0], VECTOR(10));
  assert_result(blocked, VECTOR(11));
}

static void replicas_meet_in_a_collective(void **state) {
  (void)state;
  ferry_pjrt_executable *total = rig_compile(
      PROGRAM("(%x: !vector) -> (!vector, !vector) {\n"
              "  %total = \"stablehlo.all_reduce\"(%x) ({\n"
              "    ^add(%a: tensor<i32>, %b: tensor<i32>):\n"
              "      %sum = stablehlo.add %a, %b : tensor<i32>\n"
              "      stablehlo.return %sum : tensor<i32>\n"
              "  }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (!vector) -> !vector\n"
              "  %others = stablehlo.subtract %total, %x : !vector\n"
              "  return %total, %others : !vector, !vector }"),
      2);
  assert_int_equal(ferry_pjrt_executable_replica_count(total), 2);
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1, 2)),
                                     {.buffer = rig_upload(1, VECTOR(10, 20))}};
  const int64_t launch_ids[] = {0, 7, 7, INT32_MIN};
  for (size_t i = 0; i < 4; i++) {
    ferry_pjrt_execute_options options = {.struct_size = sizeof options,
                                          .launch_id = launch_ids[i]};
    ferry_buffer *results[4];
    assert_ok(rig_run(total, arguments, 2, &options, results, 4));
    assert_ptr_equal(ferry_buffer_device(results[1]), rig.devices[0]);
    assert_ptr_equal(ferry_buffer_device(results[2]), rig.devices[1]);
    rig_assert_vector(results[0], VECTOR(11, 22));
    rig_assert_vector(results[1], VECTOR(10, 20));
    rig_assert_vector(results[2], VECTOR(11, 22));
    rig_assert_vector(results[3], VECTOR(1, 2));
  }
  ferry_buffer_release(arguments[1].buffer);
}

static void a_failure_keeps_its_message_and_spares_the_next_program(void **state) {
  (void)state;
  ferry_pjrt_executable *add_item = rig_compile(ADD_ITEM, 0);
  ferry_buffer *untouched = NULL;
  assert_fails(rig_finish(start_on(0, add_item, VECTOR(1)), &untouched, 1), FERRY_NOT_FOUND,
               "running a program", "no infeed named \"in\"");
  assert_null(untouched);
  rig_put(rig_infeed(0, "in"), VECTOR(10));
  assert_result(start_on(0, add_item, VECTOR(1)), VECTOR(11));
}

static void a_closed_infeed_is_drained_by_its_own_name(void **state) {
  (void)state;
  ferry_infeed_options options = {
      .struct_size = sizeof options, .name = "in", .shape = rig_shape("s32[4]")};
  ferry_infeed *in;
  assert_ok(ferry_infeed_create(rig.devices[0], &options, &in));
  rig_put(in, VECTOR(10));
  rig_put(in, VECTOR(20));
  ferry_infeed_close(in, NULL);
  ferry_pjrt_executable *add_item = rig_compile(ADD_ITEM, 0);
  assert_result(start_on(0, add_item, VECTOR(1)), VECTOR(11));
  assert_result(start_on(0, add_item, VECTOR(1)), VECTOR(21));
  assert_fails(rig_finish(start_on(0, add_item, VECTOR(1)), NULL, 0), FERRY_OUT_OF_RANGE, "closed");
  ferry_infeed_release(in);
  assert_fails(rig_finish(start_on(0, add_item, VECTOR(1)), NULL, 0), FERRY_NOT_FOUND,
               "keep a reference to it, even after closing it");
}

// The handlers know the two calls for one run only by its launch ID.
static void a_replica_that_fails_ends_the_others_wait(void **state) {
  (void)state;
  ferry_pjrt_executable *add_item = rig_compile(ADD_ITEM, 2);
  ferry_infeed *first = rig_infeed(0, "in");
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1)), FROM_HOST(VECTOR(2))};
  ferry_pjrt_execute_options options = {.struct_size = sizeof options, .launch_id = 12};
  assert_fails(rig_run(add_item, arguments, 2, &options, NULL, 0), FERRY_NOT_FOUND, "on device 1");

  rig_put(first, VECTOR(10));
  rig_put(rig_infeed(1, "in"), VECTOR(20));
  ferry_buffer *results[2];
  assert_ok(rig_run(add_item, arguments, 2, &options, results, 2));
  rig_assert_vector(results[0], VECTOR(11));
  rig_assert_vector(results[1], VECTOR(22));
}

static void an_interrupt_ends_a_waiting_program(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed(0, "in");
  ferry_pjrt_execution *execution = start_on(0, rig_compile(ADD_ITEM, 0), VECTOR(1));
  ferry_feed_stats stats = {.struct_size = sizeof stats};
  while (stats.program_waits == 0) {
    sched_yield();
    assert_ok(ferry_infeed_get_stats(in, &stats));
  }
  ferry_xla_interrupt();
  assert_fails(rig_finish(execution, NULL, 0), FERRY_CANCELLED, "interrupted");
}

static void a_program_outlives_its_handles(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed(0, "in");
  ferry_pjrt_executable *add_item;
  assert_ok(rig_try_compile(ADD_ITEM, 0, &add_item));
  ferry_pjrt_execution_release(start_on(0, add_item, VECTOR(1)));
  ferry_pjrt_executable_release(add_item);
  rig_put(in, VECTOR(1));

  assert_ok(ferry_pjrt_client_destroy(rig.client));
  rig.client = NULL;
  ferry_feed_stats stats = {.struct_size = sizeof stats};
  assert_ok(ferry_infeed_get_stats(in, &stats));
  assert_int_equal(stats.read, 1);
}

static void results_are_handed_over_once(void **state) {
  (void)state;
  rig_put(rig_infeed(0, "in"), VECTOR(1));
  ferry_pjrt_execution *execution = start_on(0, rig_compile(ADD_ITEM, 0), VECTOR(1));
  ferry_buffer *results[2];
  assert_fails(ferry_pjrt_execution_take_results(execution, results, 2), FERRY_INVALID_ARGUMENT,
               "1 results", "room for 2");
  assert_ok(ferry_pjrt_execution_take_results(execution, NULL, 0));
  assert_ok(ferry_pjrt_execution_take_results(execution, results, 1));
  assert_fails(rig_finish(execution, &results[1], 1), FERRY_FAILED_PRECONDITION, "taken already");
  rig_assert_vector(results[0], VECTOR(2));
}

static void wrong_options_are_refused(void **state) {
  (void)state;
  ferry_pjrt_executable *add;
  assert_fails(rig_try_compile(ADD, 3, &add), FERRY_INVALID_ARGUMENT, "3 x 1", "has 2",
               rig_is_gpu() ? NULL : "host_device_count", "cpu_device_count");
  add = rig_compile(ADD, 2);
  ferry_view leaves[] = {rig_view(VECTOR(1)), rig_view(VECTOR(2)), rig_view(VECTOR(3))};
  ferry_pjrt_argument arguments[] = {{.leaves = leaves, .leaf_count = 3}, FROM_HOST(VECTOR(4))};
  assert_fails(rig_run(add, arguments, 2, NULL, NULL, 0), FERRY_INVALID_ARGUMENT,
               "more than one replica");

  ferry_pjrt_execute_options options = {.struct_size = sizeof options, .device = rig.devices[1]};
  assert_fails(rig_run(add, NULL, 0, &options, NULL, 0), FERRY_INVALID_ARGUMENT,
               "has its devices already");
  ferry_manager *shared;
  assert_ok(ferry_manager_get(FERRY_PLATFORM_HOST, &shared));
  assert_ok(ferry_manager_device(shared, 0, &options.device));
  assert_fails(rig_run(rig_compile(ADD, 0), NULL, 0, &options, NULL, 0), FERRY_INVALID_ARGUMENT,
               "not one of the client's");
  options =
      (ferry_pjrt_execute_options){.struct_size = sizeof options, .launch_id = INT64_C(1) << 31};
  assert_fails(rig_run(add, NULL, 0, &options, NULL, 0), FERRY_INVALID_ARGUMENT, "2147483648",
               "32 bits");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(the_thread_that_starts_a_program_can_feed_it),
      rig_test(a_device_runs_its_programs_in_order),
      rig_test(a_chosen_device_does_not_wait_for_another),
      rig_test(replicas_meet_in_a_collective),
      rig_test(a_failure_keeps_its_message_and_spares_the_next_program),
      rig_test(a_closed_infeed_is_drained_by_its_own_name),
      rig_test(a_replica_that_fails_ends_the_others_wait),
      rig_test(an_interrupt_ends_a_waiting_program),
      rig_test(a_program_outlives_its_handles),
      rig_test(results_are_handed_over_once),
      rig_test(wrong_options_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
