// A call's waits for earlier calls end on a timeout, a cancellation or a device fault.
#include "callback/calls.h"

typedef enum ending {
  BY_TIMEOUT,
  BY_CANCEL,
  BY_FAULT,
} ending;

static sem_t has_entered;
static sem_t may_return;
static size_t later_calls;

static ferry_error *hold_up(void *context, ferry_call *call) {
  (void)context;
  (void)call;
  sem_post(&has_entered);
  sem_wait(&may_return);
  return NULL;
}

static ferry_error *take_scratch(void *context, ferry_call *call) {
  void *data;
  ferry_error *error = ferry_call_allocate_scratch(call, FERRY_SCRATCH_PINNED, 2 * MIB, &data);
  return error ? error : count_call(context, call);
}

// The check runs just before the call would sleep, which is the moment to end its wait.
static ferry_error *end_wait(void *context) {
  if (*(const ending *)context == BY_CANCEL) {
    return ferry_error_create(FERRY_CANCELLED, "enough");
  }
  if (*(const ending *)context == BY_FAULT) {
    rig.standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
    ferry_error_destroy(ferry_stream_synchronize(rig.device, rig.stream));
  }
  return NULL;
}

// Each of these fills what later calls wait for, and gives the site of a call that must wait.
typedef program blocker_fn(ferry_call_site_options options);

static program after_deferred_calls(ferry_call_site_options options, size_t count) {
  add_callback("f", hold_up, NULL);
  add_callback("later", count_call, &later_calls);
  ferry_buffer *operand = compacted("u8[17000000]"); // Two of these are all that may be pending.
  program earlier = program_for(FERRY_CALL_DEFERRED, operand, NULL);
  for (size_t i = 0; i < count; i++) {
    assert_ok(run(&earlier));
  }
  sem_wait(&has_entered);
  return program_of(compacted("u8[1]"), NULL, options);
}

static program too_many_deferred_calls(ferry_call_site_options options) {
  options.kind = FERRY_CALL_DEFERRED;
  return after_deferred_calls(options, 2);
}

static program a_deferred_call_before_a_callback(ferry_call_site_options options) {
  return after_deferred_calls(options, 1);
}

// With this limit the reservation holds one kernel's scratch.
static program scratch_in_flight(ferry_call_site_options options) {
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 6 * MIB});
  add_kernel("later", take_scratch, &later_calls);
  options.kind = FERRY_CALL_DEVICE;
  options.pinned_scratch_bytes = 2 * MIB;
  program self = program_of(NULL, NULL, options);
  rig_stall();
  assert_ok(run(&self));
  later_calls = 0;
  return self;
}

static void check(blocker_fn *block, const char *subject, ending how) {
  sem_init(&has_entered, 0, 0);
  sem_init(&may_return, 0, 0);
  later_calls = 0;
  ferry_call_site_options options = {.function = "later",
                                     .timeout_ns = how == BY_TIMEOUT ? MILLISECOND_NS : 0};
  assert_ok(ferry_cancel_create_with_check(end_wait, &how, FERRY_FOREVER, &options.cancel));
  program later = block(options);
  ferry_error *error = run(&later);
  size_t calls = later_calls;
  sem_post(&may_return);
  sem_post(&may_return);
  rig_resume();
  ferry_error_destroy(ferry_calls_wait(rig.device, FERRY_FOREVER, NULL));
  // A fault also ends the work that holds scratch, so that wait may get its memory first.
  if (how == BY_FAULT && block == scratch_in_flight) {
    assert_fails(error, FERRY_INTERNAL, "700");
  } else if (how == BY_FAULT) {
    assert_int_equal(calls, 0);
    assert_fails(error, FERRY_INTERNAL, subject, "700");
  } else {
    assert_int_equal(calls, 0);
    assert_fails(error, how == BY_TIMEOUT ? FERRY_DEADLINE_EXCEEDED : FERRY_CANCELLED, subject,
                 how == BY_TIMEOUT ? "timed out" : "enough");
  }
  calls_clear();
  rig_restart((ferry_manager_options){0});
  ferry_cancel_destroy(options.cancel);
}

static void check_every_wait(ending how) {
  check(too_many_deferred_calls, "waiting for the deferred calls", how);
  check(a_deferred_call_before_a_callback, "waiting for the deferred calls", how);
  check(scratch_in_flight, "waiting for the memory of earlier calls", how);
}

static void each_wait_ends_at_the_sites_timeout(void **state) {
  (void)state;
  check_every_wait(BY_TIMEOUT);
}

static void each_wait_ends_when_it_is_cancelled(void **state) {
  (void)state;
  check_every_wait(BY_CANCEL);
}

static void each_wait_ends_when_the_device_faults(void **state) {
  (void)state;
  rig_need_standin();
  check_every_wait(BY_FAULT);
}

static void a_sites_bad_timeout_is_refused_with_the_values_that_would_do(void **state) {
  (void)state;
  ferry_call_site_options options = {sizeof options, "later", .timeout_ns = -9};
  ferry_call_site *site = NULL;
  assert_fails(ferry_call_site_create(&options, &site), FERRY_INVALID_ARGUMENT, "timeout is -9",
               "0 or -1 to wait for ever");
  assert_ok(ferry_calls_reserve(rig.device, &options));
}

DEFINE_GROUP(callback_waits,
             CALL_TEST(a_sites_bad_timeout_is_refused_with_the_values_that_would_do),
             CALL_TEST(each_wait_ends_at_the_sites_timeout),
             CALL_TEST(each_wait_ends_when_it_is_cancelled),
             CALL_TEST(each_wait_ends_when_the_device_faults));
