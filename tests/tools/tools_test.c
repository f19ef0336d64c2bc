// ferry-info and the demo, run as commands.
#include <stdlib.h>

#include "base/fixtures.h"
#include "ferry/ferry.h"
#include "standin/standin.h"

static char output[8192];

// Runs a shell command in the folder of the programs, and returns its exit status.
static int run(const char *command) {
  assert_int_equal(chdir(FERRY_BIN), 0);
  FILE *pipe = popen(command, "r");
  assert_non_null(pipe);
  output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
  int status = pclose(pipe);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void info_shows_each_platforms_devices_or_why_it_has_none(void **state) {
  (void)state;
  assert_int_equal(run("./ferry-info"), 0);
  assert_contains(output, "ferry " FERRY_VERSION);
  for (ferry_platform platform = FERRY_PLATFORM_HOST; platform <= FERRY_PLATFORM_ROCM; platform++) {
    ferry_manager *manager = NULL;
    ferry_error *error = ferry_manager_get(platform, &manager);
    char expected[2048];
    (void)snprintf(expected, sizeof expected, "%s\n  pointer size: 8 bytes\n  %s: %s\n%s",
                   ferry_platform_name(platform), error ? "unavailable" : "driver",
                   error ? ferry_error_message(error) : ferry_manager_driver_version(manager),
                   error ? "" : "  device 0: ");
    ferry_error_destroy(error);
    assert_contains(output, expected);
  }
}

static void info_shows_the_memory_lock_limit_and_whether_pjrt_is_there(void **state) {
  (void)state;
  assert_int_equal(run("ulimit -S -l 32 && ./ferry-info"), 0);
  assert_contains(output, "  memory-lock limit: 0.03125 MiB\n");
  assert_contains(output, HAS_PJRT ? "  PJRT: available\n" : "  PJRT: unavailable: ");
  assert_int_equal(run("ulimit -S -l 32 && ./ferry-info --json"), 0);
  assert_contains(output, "\"memory_lock_limit_bytes\": 32768,");
  assert_contains(output, HAS_PJRT ? "\"pjrt\": true" : "\"pjrt\": false");
}

static void info_shows_where_each_device_is(void **state) {
  (void)state;
  assert_int_equal(run("./ferry-info --json"), 0);
  assert_contains(output, "\"pci_address\": null, \"numa_node\": null}]}]}\n"); // The host's.
  if (standin_open() != NULL) {
    assert_contains(output, "\"pci_address\": \"0000:b1:00.0\", \"numa_node\": ");
    assert_int_equal(run("./ferry-info"), 0);
    assert_contains(output, "    PCI address: 0000:b1:00.0\n    NUMA node: ");
  }
}

static void info_fails_on_a_wrong_option_and_on_a_full_disk(void **state) {
  (void)state;
  assert_int_equal(run("./ferry-info --jason 2>&1"), 2);
  assert_contains(output, "usage: ./ferry-info [--json]");
  assert_int_equal(run("./ferry-info --json 2>&1 >/dev/full"), 1);
  assert_contains(output, "No space left");
}

static void the_demo_streams_any_file(void **state) {
  (void)state;
  assert_int_equal(run("./stream_file stream_file"), 0);
  assert_contains(output, "identical to the file");
  assert_contains(output, "pinned pool");
  const standin_controls *standin = standin_open();
  if (standin != NULL) {
    assert_contains(output, standin->personality().vendor == STANDIN_CUDA ? "cuda (" : "rocm (");
    assert_contains(output, " 0 fallbacks");
  }
  assert_int_equal(run("./stream_file /dev/null"), 0);
  assert_contains(output, " 0 bytes in 0 pieces");
  assert_int_equal(run("seq 3000000 | ./stream_file /dev/stdin"), 0);
  assert_contains(output, " 22888896 bytes");
}

static void the_demo_says_why_it_cannot_read(void **state) {
  (void)state;
  assert_int_equal(run("./stream_file no-such-file 2>&1"), 1);
  assert_contains(output, "no-such-file: No such file");
  assert_int_equal(run("./stream_file . 2>&1"), 1);
  assert_contains(output, "Is a directory");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(info_shows_each_platforms_devices_or_why_it_has_none),
      cmocka_unit_test(info_shows_the_memory_lock_limit_and_whether_pjrt_is_there),
      cmocka_unit_test(info_shows_where_each_device_is),
      cmocka_unit_test(info_fails_on_a_wrong_option_and_on_a_full_disk),
      cmocka_unit_test(the_demo_streams_any_file),
      cmocka_unit_test(the_demo_says_why_it_cannot_read),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
