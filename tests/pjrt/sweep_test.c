// Fails each of the plugin's calls, and each of libferry_xla's allocations, in a client's whole
// life. Every run must end in the right values or a clear error, and leave nothing behind.
#include <stdlib.h>

#include "base/error.h"
#include "pjrt/standin_rig.h"
#include "support/failing_malloc.h"

static const char program[] = ON_VECTOR SEND(1) RECEIVE(11);
static const ferry_channels_options *calls[1];

static ferry_infeed *infeed;
static ferry_outfeed *outfeed;
static int unreported; // Accepted executions whose completions have not been called.
static int unreleased; // Wrapped buffers that ferry has not given back.

static void count_down(void *count) {
  --*(int *)count;
}

static void note_end(void *context, const ferry_error *error) {
  (void)error;
  count_down(context);
}

typedef struct life {
  ferry_pjrt_client *client;
  ferry_pjrt_client *adopter; // It has adopted the plugin's client behind the first.
  ferry_buffer *wrapped;
  ferry_pjrt_executable *compiled;
  ferry_pjrt_executable *loaded;
  void *saved;
  ferry_buffer *values[2]; // Each replica's latest result.
} life;

static ferry_error *step(life *self, ferry_pjrt_executable *executable) {
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(10)), FROM_HOST(VECTOR(20))};
  for (size_t i = 0; i < 2; i++) {
    arguments[i].buffer = self->values[i];
    arguments[i].donate = true;
  }
  ferry_pjrt_execute_options options = {.struct_size = sizeof options,
                                        .channels = calls,
                                        .channels_count = 1,
                                        .infeeds = &infeed,
                                        .infeed_count = 1,
                                        .outfeeds = &outfeed,
                                        .outfeed_count = 1,
                                        .done = note_end,
                                        .context = &unreported};
  ferry_pjrt_execution *execution;
  FY_TRY(ferry_pjrt_execution_start(executable, arguments, 2, &options, &execution));
  memset(self->values, 0, sizeof self->values);
  ferry_error *error = rig_finish(execution, self->values, 2);
  unreported++;
  return error;
}

static ferry_error *adopt_and_wrap(life *self, const ferry_pjrt_client_options *options) {
  FY_TRY(ferry_pjrt_client_adopt(ferry_pjrt_client_api(self->client),
                                 ferry_pjrt_client_handle(self->client), options, &self->adopter));
  FY_TRY(ferry_pjrt_client_register_handler(self->adopter, "own", abort, 0));
  ferry_pjrt_wrap_options wrap = {sizeof wrap, count_down, &unreleased};
  FY_TRY(ferry_pjrt_buffer_wrap(self->adopter,
                                ferry_pjrt_buffer_handle(self->client, self->values[1]), &wrap,
                                FERRY_FOREVER, NULL, &self->wrapped));
  unreleased++;
  rig_assert_vector(ferry_buffer_retain(self->wrapped), VECTOR(22, 2, 2, 2));
  return NULL;
}

static ferry_error *use(life *self) {
  ferry_pjrt_client_options client = {.struct_size = sizeof client, .manager = rig.manager};
  FY_TRY(ferry_pjrt_client_create(rig.plugin_path, &client, &self->client));
  ferry_pjrt_compile_options compile = {
      .struct_size = sizeof compile, .devices = rig.devices, .device_count = 2};
  FY_TRY(ferry_pjrt_executable_compile(self->client, program, strlen(program), &compile,
                                       &self->compiled));
  const char *fingerprint;
  size_t bytes;
  FY_TRY(ferry_pjrt_executable_fingerprint(self->compiled, &fingerprint, &bytes));
  FY_TRY(ferry_pjrt_executable_serialize(self->compiled, &self->saved, &bytes));
  FY_TRY(ferry_pjrt_executable_deserialize(self->client, self->saved, bytes, &self->loaded));
  FY_TRY(step(self, self->compiled));
  FY_TRY(step(self, self->loaded));
  rig_assert_vector(ferry_buffer_retain(self->values[0]), VECTOR(12, 2, 2, 2));
  rig_assert_vector(ferry_buffer_retain(self->values[1]), VECTOR(22, 2, 2, 2));
  return adopt_and_wrap(self, &client);
}

// Tells whether it failed.
static bool live(ferry_code code, const char *phrase) {
  long objects = atomic_load(&plugin->live_objects);
  size_t blocks = malloc_live_blocks();
  life self = {0};
  ferry_error *error = use(&self);
  ferry_buffer_release(self.wrapped);
  assert_ok(ferry_pjrt_client_destroy(self.adopter));
  assert_int_equal(unreported, 0);
  assert_int_equal(unreleased, 0);
  ferry_buffer_release(self.values[0]);
  ferry_buffer_release(self.values[1]);
  ferry_pjrt_executable_release(self.compiled);
  ferry_pjrt_executable_release(self.loaded);
  free(self.saved);
  assert_ok(ferry_pjrt_client_destroy(self.client));
  assert_int_equal(atomic_load(&plugin->live_objects), objects);
  assert_int_equal(malloc_live_blocks(), blocks);
  if (error != NULL) {
    assert_fails(error, code, phrase);
  }
  return error != NULL;
}

static void prepare(void) {
  static call_channels call;
  calls[0] = describe_call(&call, "sum", "s32[4]", "s32[4]", 1);
  register_sum("sum");
  plugin->receives_early = true;
  infeed = rig_infeed(0, "in");
  outfeed = rig_outfeed(0, "out");
  // ferry remembers a target's first registration for the rest of the process.
  assert_ok(ferry_pjrt_client_register_handler(rig.client, "own", abort, 0));
}

static void any_call_to_the_plugin_may_fail(void **state) {
  (void)state;
  prepare();
  long calls_made = 0;
  long failures = 0;
  do {
    atomic_store(&plugin->calls_to_failure, ++calls_made);
    failures += live(FERRY_UNAVAILABLE, "an injected failure");
  } while (atomic_load(&plugin->calls_to_failure) <= 0);
  print_message("%ld calls, of which %ld fail the client's work\n", calls_made - 1, failures);
  assert_true(failures > 40);
}

static void any_allocation_may_fail(void **state) {
  (void)state;
  prepare();
  size_t successes = 0;
  for (bool has_failed = true; has_failed; successes++) {
    malloc_fail_after(successes);
    bool is_reported = live(FERRY_RESOURCE_EXHAUSTED, "");
    has_failed = malloc_has_failed();
    assert_true(is_reported == has_failed);
  }
  print_message("%zu allocations\n", successes - 1);
  assert_true(successes > 40);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      standin_test(any_call_to_the_plugin_may_fail),
      standin_test(any_allocation_may_fail),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
