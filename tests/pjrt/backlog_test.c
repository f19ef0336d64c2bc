// A GPU plugin reports a failure while the program's earlier work is still queued on the device.
// Here that work lasts for as long as the test holds up the empty program behind it.
#include <semaphore.h>

#include "pjrt/standin_rig.h"
#include "standin/standin.h"

static sem_t is_behind_backlog;
static sem_t backlog_is_done;
static atomic_int drained_ordinals; // A bit for each.
static atomic_int released_arguments;

static void take(sem_t *semaphore) {
  while (sem_wait(semaphore) != 0) {
  }
}

static ferry_error *fail_now(int xla_ordinal, int launch_id) {
  (void)xla_ordinal;
  (void)launch_id;
  return ferry_error_create(FERRY_INTERNAL, "a call failed");
}

static void wait_behind_backlog(int xla_ordinal) {
  atomic_fetch_or(&drained_ordinals, 1 << xla_ordinal);
  sem_post(&is_behind_backlog);
  take(&backlog_is_done);
}

static void count_release(void *owner) {
  ferry_buffer_release(owner);
  atomic_fetch_add(&released_arguments, 1);
}

static ferry_pjrt_argument donated_on(size_t device) {
  ferry_buffer *owner = rig_upload(device, VECTOR(1));
  ferry_wrap_options options = {
      .struct_size = sizeof options, .release = count_release, .release_context = owner};
  ferry_pjrt_argument argument = {.donate = true};
  assert_ok(ferry_buffer_wrap(rig.devices[device], ferry_buffer_shape(owner),
                              ferry_buffer_leaves(owner), 1, &options, &argument.buffer));
  return argument;
}

static ferry_pjrt_execution *start_failing(size_t replicas) {
  assert_int_equal(sem_init(&is_behind_backlog, 0, 0), 0);
  assert_int_equal(sem_init(&backlog_is_done, 0, 0), 0);
  atomic_store(&drained_ordinals, 0);
  atomic_store(&released_arguments, 0);
  plugin->custom_call = fail_now;
  plugin->empty_program = wait_behind_backlog;
  ferry_pjrt_argument arguments[2];
  for (size_t i = 0; i < replicas; i++) {
    arguments[i] = donated_on(i);
  }
  ferry_pjrt_execution *execution;
  assert_ok(ferry_pjrt_execution_start(rig_compile(ON_VECTOR CUSTOM_CALL, replicas), arguments,
                                       replicas, NULL, &execution));
  return execution;
}

static void a_failed_execution_lasts_until_its_device_is_idle(void **state) {
  (void)state;
  ferry_pjrt_execution *execution = start_failing(1);
  take(&is_behind_backlog);
  assert_int_equal(atomic_load(&drained_ordinals), 1 << PLUGIN_GPU_ORDINAL(0));
  assert_int_equal(atomic_load(&released_arguments), 0);
  assert_fails(ferry_pjrt_execution_wait(execution, 0, NULL), FERRY_DEADLINE_EXCEEDED, "");
  sem_post(&backlog_is_done);
  assert_fails(rig_finish(execution, NULL, 0), FERRY_INTERNAL, "a call failed");
  assert_int_equal(atomic_load(&released_arguments), 1);
}

static void a_stuck_replica_keeps_the_arguments_but_not_the_error(void **state) {
  (void)state;
  assert_fails(rig_finish(start_failing(2), NULL, 0), FERRY_INTERNAL, "a call failed");
  for (int i = 0; i < 2; i++) {
    take(&is_behind_backlog);
    assert_int_equal(atomic_load(&released_arguments), 0);
    sem_post(&backlog_is_done);
  }
  assert_int_equal(atomic_load(&drained_ordinals), 3);
  assert_ok(rig_run(rig_compile(ON_VECTOR, 0), &FROM_HOST(VECTOR(1)), 1, NULL, NULL, 0));
  assert_int_equal(atomic_load(&released_arguments), 2);
}

static void the_cpu_has_no_backlog(void **state) {
  (void)state;
  assert_fails(rig_finish(start_failing(2), NULL, 0), FERRY_INTERNAL, "a call failed");
  assert_int_equal(atomic_load(&released_arguments), 2);
  assert_int_equal(atomic_load(&drained_ordinals), 0);
}

int main(void) {
  const struct CMUnitTest on_gpu[] = {
      standin_test(a_failed_execution_lasts_until_its_device_is_idle),
      standin_test(a_stuck_replica_keeps_the_arguments_but_not_the_error),
  };
  const struct CMUnitTest on_cpu[] = {standin_test(the_cpu_has_no_backlog)};
  return standin_open() ? cmocka_run_group_tests(on_gpu, NULL, NULL)
                        : cmocka_run_group_tests(on_cpu, NULL, NULL);
}
