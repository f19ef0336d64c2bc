// Names, lifetimes, and what a site or a function refuses.
#include "callback/calls.h"

static ferry_function *register_as(const char *name, ferry_function_fn *callback, void *context,
                                   void (*release)(void *)) {
  ferry_function_options options = {.struct_size = sizeof options,
                                    .name = name,
                                    .callback = callback,
                                    .context = context,
                                    .release = release};
  ferry_function *function = NULL;
  assert_ok(ferry_function_register(&options, &function));
  return function;
}

static void a_site_follows_its_name(void **state) {
  (void)state;
  program empty = program_of(NULL, NULL, (ferry_call_site_options){.function = "tick"});
  assert_fails(run(&empty), FERRY_NOT_FOUND, "\"tick\"", "register one");
  size_t calls[2] = {0, 0};
  ferry_function *first = register_as("tick", count_call, &calls[0], NULL);
  assert_ok(run(&empty));
  ferry_function *second = register_as("tick", count_call, &calls[1], NULL);
  assert_ok(run(&empty));
  ferry_function_unregister(first);
  assert_ok(run(&empty));
  ferry_function_unregister(second);
  assert_fails(run(&empty), FERRY_NOT_FOUND, "\"tick\"");
  assert_int_equal(calls[0], 1);
  assert_int_equal(calls[1], 2);
  ferry_function_unregister(NULL);
  ferry_call_site_destroy(NULL);
}

static void a_site_does_not_keep_its_function(void **state) {
  (void)state;
  size_t count = 0;
  ferry_function *function = register_as("f", count_call, &count, count_release);
  program empty = program_for(FERRY_CALL_HOST, NULL, NULL);
  assert_ok(run(&empty));
  assert_int_equal(count, 1);
  ferry_function_unregister(function);
  assert_int_equal(count, 2);
}

typedef struct leaver {
  size_t releases;
  ferry_function *function;
} leaver;

static ferry_error *unregister_self(void *context, ferry_call *call) {
  (void)call;
  leaver *self = context;
  ferry_function_unregister(self->function);
  assert_int_equal(self->releases, 0);
  return NULL;
}

static void a_running_call_keeps_its_function(void **state) {
  (void)state;
  leaver self = {0};
  self.function = register_as("f", unregister_self, &self, count_release);
  program empty = program_for(FERRY_CALL_HOST, NULL, NULL);
  assert_ok(run(&empty));
  assert_int_equal(self.releases, 1);
}

enum {
  REPLACEMENTS = 2000
};

typedef struct version {
  _Atomic bool is_released;
  _Atomic size_t *calls;
} version;

static ferry_error *check_alive(void *context, ferry_call *call) {
  (void)call;
  version *self = context;
  ++*self->calls;
  return self->is_released ? ferry_error_create(FERRY_INTERNAL, "called after its release") : NULL;
}

static void mark_released(void *context) {
  ((version *)context)->is_released = true;
}

typedef struct caller {
  pthread_t thread;
  program empty;
  _Atomic bool stops;
} caller;

static void *call_until_stopped(void *context) {
  caller *self = context;
  ferry_error *error = NULL;
  while (error == NULL && !self->stops) {
    error = run_on(&self->empty, NULL);
  }
  return error;
}

static void replacing_a_function_never_fails_its_callers(void **state) {
  (void)state;
  _Atomic size_t calls = 0;
  version *versions = rig_memory(REPLACEMENTS * sizeof *versions);
  caller callers[2] = {0};
  ferry_function *current = NULL;
  for (size_t i = 0; i < REPLACEMENTS; i++) {
    versions[i].calls = &calls;
    ferry_function *next = register_as("f", check_alive, &versions[i], mark_released);
    ferry_function_unregister(current);
    current = next;
    for (size_t j = 0; i == 0 && j < COUNT_OF(callers); j++) {
      callers[j].empty = program_for(FERRY_CALL_HOST, NULL, NULL);
      assert_false(pthread_create(&callers[j].thread, NULL, call_until_stopped, &callers[j]));
    }
    while (calls < i / 100) {
      sched_yield();
    }
  }
  for (size_t j = 0; j < COUNT_OF(callers); j++) {
    void *error;
    callers[j].stops = true;
    assert_false(pthread_join(callers[j].thread, &error));
    assert_ok(error);
  }
  ferry_function_unregister(current);
  for (size_t i = 0; i < REPLACEMENTS; i++) {
    assert_true(versions[i].is_released);
  }
}

static void bad_functions_are_refused(void **state) {
  (void)state;
  size_t releases = 0;
  char name[FERRY_MAX_NAME_BYTES + 2] = "";
  ferry_function_options options = {
      .struct_size = sizeof options, .context = &releases, .release = count_release};
  ferry_function *function = NULL;
  assert_fails(ferry_function_register(&options, &function), FERRY_INVALID_ARGUMENT, "is null");
  options.name = name;
  assert_fails(ferry_function_register(&options, &function), FERRY_INVALID_ARGUMENT, "is empty");
  memset(name, 'n', FERRY_MAX_NAME_BYTES + 1);
  assert_fails(ferry_function_register(&options, &function), FERRY_INVALID_ARGUMENT, "255");
  name[FERRY_MAX_NAME_BYTES] = '\0';
  assert_fails(ferry_function_register(&options, &function), FERRY_INVALID_ARGUMENT, "sets 0 of");
  options.callback = options.kernel = echo;
  assert_fails(ferry_function_register(&options, &function), FERRY_INVALID_ARGUMENT, "sets 2 of");
  assert_int_equal(releases, 0);
  options.kernel = NULL;
  assert_ok(ferry_function_register(&options, &function));
  ferry_function_unregister(function);
  assert_int_equal(releases, 1);
}

static ferry_error *create(ferry_call_site_options options) {
  options.struct_size = sizeof options;
  options.function = "f";
  ferry_call_site *site = NULL;
  ferry_error *error = ferry_call_site_create(&options, &site);
  ferry_call_site_destroy(site);
  return error;
}

static ferry_error *create_with(ferry_constant constant) {
  return create((ferry_call_site_options){.constants = &constant, .constant_count = 1});
}

static void bad_sites_are_refused(void **state) {
  (void)state;
  const ferry_code invalid = FERRY_INVALID_ARGUMENT;
  assert_fails(create((ferry_call_site_options){.kind = 3}), invalid, "\"f\"", "kind is 3");
  assert_fails(create((ferry_call_site_options){.kind = FERRY_CALL_DEFERRED,
                                                .result_shape = rig_shape("f32[2]")}),
               invalid, "no results", "f32[2]");
  assert_fails(create((ferry_call_site_options){.operand_shape = rig_shape("s4[2]{0:E(8)}")}),
               FERRY_UNIMPLEMENTED, "E(n)");
  const ferry_shape *packed = rig_shape("(u8[], f6e2m3fn[4]{0:E(6)})");
  assert_fails(create((ferry_call_site_options){.operand_shape = packed}), FERRY_UNIMPLEMENTED,
               "E(6)", "the 8 bits that f6e2m3fn takes on a device");
  ferry_allocator allocator = {.struct_size = sizeof allocator};
  assert_fails(create((ferry_call_site_options){.scratch_allocator = &allocator}), invalid,
               "allocator");
  assert_fails(create((ferry_call_site_options){.constant_count = 1}), invalid, "constant 0");
  assert_fails(create_with((ferry_constant){"c", "x", 1, FERRY_TYPE_U8, 3}), invalid, "kind");
  assert_fails(create_with((ferry_constant){"c", "x", 1, FERRY_TYPE_TOKEN, 0}), invalid, "type");
  assert_fails(create_with((ferry_constant){"c", "x", 2, FERRY_TYPE_U8, 0}), invalid, "count");
  assert_fails(create_with((ferry_constant){"c", "x", 1, FERRY_TYPE_S8, 2}), invalid, "u8");
  assert_fails(create_with((ferry_constant){"c", NULL, 1, FERRY_TYPE_U8, 1}), invalid, "null data");
  assert_fails(create_with((ferry_constant){"c", "x", SIZE_MAX, FERRY_TYPE_F32, 1}),
               FERRY_RESOURCE_EXHAUSTED, "memory");
}

static void bad_regions_are_refused_before_the_call(void **state) {
  (void)state;
  size_t calls = 0;
  add_callback("f", count_call, &calls);
  program self = program_for(FERRY_CALL_HOST, compacted("s32[4]"), compacted("s32[4]"));
  ferry_region good = *ferry_buffer_leaves(self.operands);
  ferry_region bad[] = {{good.data, 15, NULL}, {NULL, 16, NULL}};
  for (size_t i = 0; i < COUNT_OF(bad); i++) {
    assert_fails(ferry_call_site_run(self.site, rig.device, NULL, &bad[i], 1, &good, 1),
                 FERRY_INVALID_ARGUMENT, "\"f\"", "the operands", "leaf 0");
    assert_fails(ferry_call_site_run(self.site, rig.device, NULL, &good, 1, &bad[i], 1),
                 FERRY_INVALID_ARGUMENT, "the results", "leaf 0");
  }
  assert_fails(ferry_call_site_run(self.site, rig.device, NULL, &good, 1, &good, 0),
               FERRY_INVALID_ARGUMENT, "1 leaves, but 0");
  assert_fails(ferry_call_site_run(self.site, rig.device, NULL, NULL, 1, &good, 1),
               FERRY_INVALID_ARGUMENT, "1 leaves, but 0");
  assert_int_equal(calls, 0);
  assert_ok(run(&self));
}

static void the_kinds_must_agree(void **state) {
  (void)state;
  program host = program_for(FERRY_CALL_HOST, NULL, NULL);
  program device = program_for(FERRY_CALL_DEVICE, NULL, NULL);
  add_callback("f", echo, NULL);
  assert_fails(run(&device), FERRY_INVALID_ARGUMENT, "\"f\"", "is a host callback");
  add_kernel("f", echo, NULL);
  assert_fails(run(&host), FERRY_INVALID_ARGUMENT, "\"f\"", "is a kernel");
}

static ferry_error *run_program(void *context, ferry_call *call) {
  (void)call;
  return run(context);
}

static void a_function_may_call_other_sites_but_not_its_own(void **state) {
  (void)state;
  size_t calls = 0;
  program outer = program_for(FERRY_CALL_HOST, compacted("s32[]"), NULL);
  program inner = program_of(outer.operands, NULL, (ferry_call_site_options){.function = "g"});
  add_callback("f", run_program, &outer);
  assert_fails(run(&outer), FERRY_FAILED_PRECONDITION, "reached the site");
  add_callback("f", run_program, &inner);
  add_callback("g", count_call, &calls);
  assert_ok(run(&outer));
  assert_int_equal(calls, 1);
}

DEFINE_GROUP(functions, CALL_TEST(a_site_follows_its_name),
             CALL_TEST(a_site_does_not_keep_its_function),
             CALL_TEST(a_running_call_keeps_its_function),
             CALL_TEST(replacing_a_function_never_fails_its_callers),
             CALL_TEST(bad_functions_are_refused), CALL_TEST(bad_sites_are_refused),
             CALL_TEST(bad_regions_are_refused_before_the_call), CALL_TEST(the_kinds_must_agree),
             CALL_TEST(a_function_may_call_other_sites_but_not_its_own));
