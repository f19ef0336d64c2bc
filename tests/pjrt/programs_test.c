// Compiling, saving and loading programs on a real plugin.
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pjrt/programs.h"
#include "pjrt/rig.h"
#include "xla/hash.h"

typedef struct saved {
  char *data;
  size_t bytes;
} saved;

static saved save(const ferry_pjrt_executable *executable) {
  void *data;
  size_t bytes;
  assert_ok(ferry_pjrt_executable_serialize(executable, &data, &bytes));
  return (saved){data, bytes};
}

static ferry_pjrt_executable *reload(saved program) {
  ferry_pjrt_executable *executable;
  assert_ok(
      ferry_pjrt_executable_deserialize(rig.client, program.data, program.bytes, &executable));
  free(program.data);
  return executable;
}

static uint64_t fingerprint(const ferry_pjrt_executable *executable) {
  const char *data;
  size_t bytes;
  assert_ok(ferry_pjrt_executable_fingerprint(executable, &data, &bytes));
  assert_true(bytes > 0);
  return fy_hash_bytes(data, bytes);
}

static void a_fingerprint_tells_programs_apart(void **state) {
  (void)state;
  uint64_t add = fingerprint(rig_compile(ADD, 0));
  assert_int_equal(fingerprint(rig_compile(ADD, 0)), add);
  assert_int_not_equal(fingerprint(rig_compile(FIRST_ROWS, 0)), add);
}

static void check_first_rows(ferry_pjrt_executable *first_rows) {
  rig_assert_shape(ferry_pjrt_executable_parameter_shape(first_rows), "(s32[3,2]{1,0}, s32[])");
  rig_assert_shape(ferry_pjrt_executable_result_shape(first_rows), "(s32[<=3,2]{1,0}, s32[])");
  ferry_view leaves[] = {
      {(int32_t[]){1, 2, 3, 4, 5, 6}, FERRY_TYPE_S32, 2, (int64_t[]){3, 2}, NULL},
      {.data = &(int32_t){2}, .type = FERRY_TYPE_S32}};
  ferry_pjrt_argument argument = {.leaves = leaves, .leaf_count = 2};
  ferry_pjrt_execute_options options = {.struct_size = sizeof options, .device = rig.devices[1]};
  ferry_buffer *results[2];
  assert_ok(rig_run(first_rows, &argument, 1, &options, results, 2));
  int32_t live[6] = {0};
  leaves[0].data = live;
  assert_ok(ferry_buffer_download(results[0], NULL, leaves, 1, NULL));
  assert_memory_equal(live, ((int32_t[]){1, 2, 3, 4, 0, 0}), sizeof live);
  ferry_buffer_release(results[0]);
  ferry_buffer_release(results[1]);
}

// The other process of the test below.
static void the_program_on_standard_input_runs(void **state) {
  (void)state;
  struct stat status;
  assert_int_equal(fstat(STDIN_FILENO, &status), 0);
  saved program = {malloc((size_t)status.st_size), (size_t)status.st_size};
  assert_int_equal(pread(STDIN_FILENO, program.data, program.bytes, 0), program.bytes);
  ferry_pjrt_executable *first_rows = reload(program);
  check_first_rows(first_rows);
  ferry_pjrt_executable_release(first_rows);
}

static void saved_bytes_run_in_another_process(void **state) {
  (void)state;
  ferry_pjrt_executable *first_rows = rig_compile(FIRST_ROWS, 0);
  check_first_rows(first_rows);
  saved program = save(first_rows);
  int file = memfd_create("program", MFD_CLOEXEC);
  assert_int_equal(write(file, program.data, program.bytes), program.bytes);
  free(program.data);

  posix_spawn_file_actions_t actions;
  assert_int_equal(posix_spawn_file_actions_init(&actions), 0);
  assert_int_equal(posix_spawn_file_actions_adddup2(&actions, file, STDIN_FILENO), 0);
  pid_t child;
  char *arguments[] = {"pjrt_programs_test", "load", NULL};
  assert_int_equal(posix_spawn(&child, "/proc/self/exe", &actions, NULL, arguments, environ), 0);
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  posix_spawn_file_actions_destroy(&actions);
  close(file);
}

static void a_reloaded_program_keeps_its_replicas_feeds_and_aliases(void **state) {
  (void)state;
  ferry_pjrt_executable *add_item = reload(save(rig_compile(ADD_ITEM, 2)));
  assert_int_equal(ferry_pjrt_executable_replica_count(add_item), 2);
  ferry_infeed *feeds[] = {rig_infeed(0, "in"), rig_infeed(1, "in")};
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1)), FROM_HOST(VECTOR(2))};
  ferry_buffer *results[2];
  void *addresses[2];
  for (size_t step = 0; step < 2; step++) {
    rig_put(feeds[0], VECTOR(10));
    rig_put(feeds[1], VECTOR(20));
    assert_ok(rig_run(add_item, arguments, 2, NULL, results, 2));
    addresses[step] = ferry_buffer_leaves(results[1])->data;
    for (size_t i = 0; i < 2; i++) {
      arguments[i] = (ferry_pjrt_argument){.buffer = results[i], .donate = true};
    }
  }
  assert_ptr_equal(addresses[0], addresses[1]);
  rig_assert_vector(results[0], VECTOR(21));
  rig_assert_vector(results[1], VECTOR(42));
  ferry_pjrt_executable_release(add_item);
}

static ferry_error *load(const char *data, size_t bytes) {
  ferry_pjrt_executable *executable = NULL;
  ferry_error *error = ferry_pjrt_executable_deserialize(rig.client, data, bytes, &executable);
  assert_null(executable);
  return error;
}

enum {
  HEADER_BYTES = 24
};

static void every_truncation_and_damaged_byte_is_refused(void **state) {
  (void)state;
  saved program = save(rig_compile(ADD, 0));
  for (size_t i = 0; i < program.bytes; i++) {
    assert_fails(load(program.data, i), i < HEADER_BYTES ? FERRY_INVALID_ARGUMENT : FERRY_DATA_LOSS,
                 "deserializing");
    program.data[i] ^= 1;
    assert_fails(load(program.data, program.bytes),
                 i < 8 ? FERRY_INVALID_ARGUMENT : FERRY_DATA_LOSS, "deserializing");
    program.data[i] ^= 1;
  }
  free(program.data);
}

static void foreign_bytes_are_refused(void **state) {
  (void)state;
  assert_fails(load(ADD, strlen(ADD)), FERRY_INVALID_ARGUMENT, "lack the header");

  saved program = save(rig_compile(ADD, 0));
  ferry_pjrt_executable *none;
  assert_fails(ferry_pjrt_executable_compile(rig.client, program.data, program.bytes, NULL, &none),
               FERRY_INVALID_ARGUMENT, "it is a saved executable");

  // As another plugin would have saved them: the header is in order.
  size_t payload_bytes = program.bytes - HEADER_BYTES;
  uint64_t hash =
      fy_hash_bytes(memset(program.data + HEADER_BYTES, 0xFF, payload_bytes), payload_bytes);
  memcpy(program.data + HEADER_BYTES - sizeof hash, &hash, sizeof hash);
  assert_fails(load(program.data, program.bytes), FERRY_INTERNAL, "deserializing",
               "proto deserialization failed");
  free(program.data);
}

// Users have stored this header, so it is spelled out, with no use of ferry's hash. The plugin's
// own error shows that ferry accepted it.
static void the_first_releases_header_is_accepted(void **state) {
  (void)state;
  static const char stored[] = "ferryex1"
                               "\4\0\0\0\0\0\0\0"
                               "\x51\x39\x2A\x3E\x65\x76\x4F\x99"
                               "\xFF\xFF\xFF\xFF";
  assert_fails(load(stored, sizeof stored - 1), FERRY_INTERNAL, "proto deserialization failed");
}

static ferry_error *compile(const char *text) {
  ferry_pjrt_executable *executable = NULL;
  ferry_error *error = rig_try_compile(text, 0, &executable);
  assert_null(executable);
  return error;
}

static void a_bad_program_gets_the_plugins_message(void **state) {
  (void)state;
  assert_fails(compile("nonsense"), FERRY_UNKNOWN, "compiling a program", "'nonsense' is unknown");
  assert_fails(compile(PROGRAM("(%x: !vector) -> !order { return %x : !vector }")), FERRY_UNKNOWN,
               "doesn't match function result type");
  assert_fails(
      compile(PROGRAM("() { stablehlo.custom_call @ferry_nothing()" FERRY_CALL "}} : () -> ()\n"
                      "  return }")),
      FERRY_NOT_FOUND, "ferry_nothing");
  assert_fails(compile(PROGRAM("(%x: tuple<!vector>, %y: !vector) { return }")),
               FERRY_INVALID_ARGUMENT, "array shapes");
}

static void xlas_own_options_are_merged_over_ferrys(void **state) {
  (void)state;
  // executable_build_options { num_replicas: 2 }
  const char two_replicas[] = {3 << 3 | 2, 2, 4 << 3, 2};
  ferry_pjrt_compile_options options = {.struct_size = sizeof options,
                                        .replicas = 1,
                                        .xla_options = two_replicas,
                                        .xla_options_bytes = sizeof two_replicas};
  ferry_pjrt_executable *add;
  assert_ok(ferry_pjrt_executable_compile(rig.client, ADD, strlen(ADD), &options, &add));
  assert_int_equal(ferry_pjrt_executable_replica_count(add), 2);
  ferry_pjrt_executable_release(add);
  options.xla_options_bytes--;
  assert_fails(ferry_pjrt_executable_compile(rig.client, ADD, strlen(ADD), &options, &add),
               FERRY_INVALID_ARGUMENT, "CompileOptionsProto");
}

static void a_missing_or_false_plugin_is_named(void **state) {
  (void)state;
  ferry_pjrt_client *client;
  assert_fails(ferry_pjrt_client_create(FERRY_TEST_DATA "/missing.so", NULL, &client),
               FERRY_NOT_FOUND, "missing.so", "No such file");
  assert_fails(ferry_pjrt_client_create(FERRY_TEST_DATA "/shapes.tsv", NULL, &client),
               FERRY_NOT_FOUND, "shapes.tsv", "ELF");
  assert_fails(ferry_pjrt_client_create("libm.so.6", NULL, &client), FERRY_INVALID_ARGUMENT,
               "libm.so.6", "no GetPjrtApi");
}

static void a_second_client_shares_the_manager_and_the_handlers(void **state) {
  (void)state;
  ferry_pjrt_client *second;
  assert_fails(ferry_pjrt_client_create(rig.plugin_path, NULL, &second), FERRY_FAILED_PRECONDITION,
               "another manager");
  ferry_pjrt_client_options options = {.struct_size = sizeof options, .manager = rig.manager};
  assert_ok(ferry_pjrt_client_create(rig.plugin_path, &options, &second));
  assert_ptr_equal(ferry_pjrt_client_device(second, 0), rig.devices[0]);
  assert_null(ferry_pjrt_client_device(second, 2));
  assert_ok(ferry_pjrt_client_destroy(second));

  rig_put(rig_infeed(0, "in"), VECTOR(10));
  ferry_buffer *sum;
  assert_ok(rig_run(rig_compile(ADD_ITEM, 0), &FROM_HOST(VECTOR(1)), 1, NULL, &sum, 1));
  rig_assert_vector(sum, VECTOR(11));
}

int main(int argc, char **argv) {
  if (argc > 1 && strcmp(argv[1], "load") == 0) {
    const struct CMUnitTest loading[] = {rig_test(the_program_on_standard_input_runs)};
    return cmocka_run_group_tests(loading, NULL, NULL);
  }
  const struct CMUnitTest tests[] = {
      rig_test(a_fingerprint_tells_programs_apart),
      rig_test(saved_bytes_run_in_another_process),
      rig_test(a_reloaded_program_keeps_its_replicas_feeds_and_aliases),
      rig_test(every_truncation_and_damaged_byte_is_refused),
      rig_test(foreign_bytes_are_refused),
      rig_test(the_first_releases_header_is_accepted),
      rig_test(a_bad_program_gets_the_plugins_message),
      rig_test(xlas_own_options_are_merged_over_ferrys),
      cmocka_unit_test(a_missing_or_false_plugin_is_named),
      rig_test(a_second_client_shares_the_manager_and_the_handlers),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
