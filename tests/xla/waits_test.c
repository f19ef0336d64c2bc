// On a GPU a function's handler can wait for earlier calls in three places. Each of those waits
// must end when the run is stopped.
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "xla/rig.h"

enum {
  SCRATCH_BYTES = 4 << 20,
  WAITS = 3,
};

static ferry_event *gate;

static ferry_error *wait_at_gate(void *context, ferry_call *call) {
  (void)context;
  (void)call;
  return ferry_event_wait(gate, FERRY_FOREVER, NULL);
}

// It first makes a call of another run, as a function that runs a program would. The wait for
// scratch must belong to the outer run all the same.
static ferry_error *take_scratch(void *nested_call, ferry_call *call) {
  ferry_error_destroy(frame_call(nested_call));
  void *data;
  return ferry_call_allocate_scratch(call, FERRY_SCRATCH_PINNED, SCRATCH_BYTES, &data);
}

// A thread that repeats one call until it fails.
typedef struct caller {
  frame *call;
  atomic_int thread_id;
  rig_thread thread;
} caller;

static void *call_until_failure(void *context) {
  caller *self = context;
  atomic_store(&self->thread_id, gettid());
  ferry_error *error = NULL;
  while (error == NULL) {
    error = frame_call(self->call);
  }
  return error;
}

static bool is_asleep(int thread_id) {
  char text[256];
  (void)snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread_id);
  FILE *file = fopen(text, "r");
  assert_non_null(file);
  assert_non_null(fgets(text, sizeof text, file));
  assert_int_equal(fclose(file), 0);
  return strstr(text, ") S ") != NULL;
}

static void start_and_let_block(caller *self) {
  assert_int_equal(pthread_create(&self->thread.thread, NULL, call_until_failure, self), 0);
  for (int looks = 0; looks < 10;) {
    usleep(2000);
    int thread_id = atomic_load(&self->thread_id);
    looks = thread_id != 0 && is_asleep(thread_id) ? looks + 1 : 0;
  }
}

static frame *call_frame(const char *target, const char *function) {
  frame *call = rig_frame(target);
  frame_set_string(call, "function", function);
  frame_set_string(call, "operands", "()");
  frame_set_string(call, "results", "()");
  return call;
}

// One call waits for space among the deferred calls, one for them all to return, and one for the
// scratch that earlier kernels still hold.
static void assert_waits_end(void (*stop)(int64_t run_id), ferry_code code, const char *phrase) {
  frame *nested = rig_read_frame("unknown", rig_memory(NULL, 4));
  nested->run_id = 0;
  ferry_function_options options[] = {
      {.struct_size = sizeof *options, .name = "gate", .callback = wait_at_gate},
      {.struct_size = sizeof *options,
       .name = "scratch",
       .kernel = take_scratch,
       .context = nested}};
  ferry_function *functions[2];
  assert_ok(ferry_function_register(&options[0], &functions[0]));
  assert_ok(ferry_function_register(&options[1], &functions[1]));
  assert_ok(ferry_event_create(&gate));
  ferry_call_site_options site = {
      .struct_size = sizeof site, .kind = FERRY_CALL_DEVICE, .pinned_scratch_bytes = SCRATCH_BYTES};
  assert_ok(ferry_calls_reserve(rig.device, &site));
  void *stalled = rig.standin->stream_create(RIG_DRIVER_ORDINAL);
  rig.standin->stall(stalled);

  caller callers[WAITS] = {{.call = call_frame("ferry_host_callback", "gate")},
                           {.call = call_frame("ferry_host_callback", "gate")},
                           {.call = call_frame("ferry_device_call", "scratch")}};
  frame_set_integer(callers[0].call, "deferred", 1);
  callers[2].call->stream = stalled;
  int64_t run_id = callers[0].call->run_id;
  for (size_t i = 0; i < WAITS; i++) {
    // Separate runs show that each wait ends by itself, and not because another call failed.
    callers[i].call->run_id = code == FERRY_ABORTED ? run_id : 0;
    start_and_let_block(&callers[i]);
  }
  stop(run_id);
  for (size_t i = 0; i < WAITS; i++) {
    assert_fails(rig_join(callers[i].thread), code, phrase);
  }

  ferry_event_complete(gate, NULL);
  rig.standin->resume(stalled);
  rig.standin->synchronize(stalled);
  rig.standin->stream_destroy(stalled);
  assert_ok(ferry_calls_wait(rig.device, FERRY_FOREVER, NULL));
  ferry_function_unregister(functions[0]);
  ferry_function_unregister(functions[1]);
  ferry_event_release(gate);
}

static void interrupt(int64_t run_id) {
  (void)run_id;
  ferry_xla_interrupt();
}

static void an_interrupt_ends_the_waits(void **state) {
  (void)state;
  assert_waits_end(interrupt, FERRY_CANCELLED, "interrupted");
}

static void fail_elsewhere(int64_t run_id) {
  frame *call = rig_frame("ferry_outfeed_write");
  call->xla_ordinal = RIG_XLA_ORDINAL + 1;
  call->run_id = run_id;
  assert_fails(frame_call(call), FERRY_INVALID_ARGUMENT, "\"feed\" is missing");
}

static void a_failure_elsewhere_in_the_run_ends_the_waits(void **state) {
  (void)state;
  assert_waits_end(fail_elsewhere, FERRY_ABORTED, "\"feed\" is missing");
}

static void shut_down(int64_t run_id) {
  (void)run_id;
  ferry_xla_shutdown();
}

static void shutdown_ends_the_waits(void **state) {
  (void)state;
  assert_waits_end(shut_down, FERRY_CANCELLED, "shutting down");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(an_interrupt_ends_the_waits),
      rig_test(a_failure_elsewhere_in_the_run_ends_the_waits),
      rig_test(shutdown_ends_the_waits), // This comes last, because it cannot be undone.
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
