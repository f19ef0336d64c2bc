// Start-up, fork and exit, and what ThreadSanitizer gets to see.
#include <sys/wait.h>
#include <unistd.h>

#include "standin/checks/fixture.h"

#define SEED "FERRY_STANDIN_SEED=5"

#if defined(__SANITIZE_THREAD__)
#define HAS_TSAN true
#else
#define HAS_TSAN false
#endif

static void assert_scenario(const char *name, const char *variable, bool passes, const char *text) {
  outcome result = run_scenario(name, variable);
  if ((result.status == 0) != passes || strstr(result.output, text) == NULL) {
    fail_msg("%s ended with status %#x and printed:\n%s", name, result.status, result.output);
  }
}

TEST(only_hip_initializes_itself) {
  assert_scenario("count_devices", SEED, hip_major() > 0,
                  hip_major() > 0 ? "count 2, status 0" : "called before cuInit");
}

TEST(the_environment_sets_the_devices) {
  assert_scenario("initialize_and_count", "FERRY_STANDIN_DEVICES=3", true, "init 0, count 3,");
  assert_scenario("initialize_and_count", "FERRY_STANDIN_DEVICES=0", hip_major() > 0,
                  hip_major() == 5  ? "init 101, count 0, status 100"
                  : hip_major() > 5 ? "init 100, count 0, status 100"
                                    : "init 100, count -1, status 3");
}

TEST(a_bad_setting_ends_the_process) {
  assert_scenario("count_devices", "FERRY_STANDIN_SCHEDULE=soon", false, "not late, eager or");
  assert_scenario("count_devices", "FERRY_STANDIN_SEED=x", false, "not a number");
}

TEST(a_violation_that_is_left_fails_the_process) {
  assert_scenario("use_default_stream", SEED, false, "uses the default stream");
  assert_scenario("use_default_stream", SEED, false, "with seed 5");
}

TEST(leaks_fail_the_process_on_request) {
  assert_scenario("leave_work", SEED, true, "");
  assert_scenario("leave_objects", "FERRY_STANDIN_FORBID_LEAKS=1", false, "2 streams, 1 events");
}

TEST(a_call_from_an_exit_handler_is_caught) {
  assert_scenario("call_at_exit", SEED, false, "called while the process exits");
}

TEST(a_call_in_a_forked_child_is_caught_by_the_parent) {
  pid_t child = fork();
  if (child == 0) {
    _exit(upload(the.first) != 0 ? 0 : 1);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_silent(status, STANDIN_CALL_AFTER_FORK);
}

TEST(tsan_sees_copies_and_no_order_that_a_driver_lacks) {
  assert_scenario("read_before_waiting", SEED, !HAS_TSAN, HAS_TSAN ? "data race" : "read");
  assert_scenario("race_around_calls", SEED, !HAS_TSAN, HAS_TSAN ? "data race" : "");
}

TEST(tsan_sees_the_order_that_a_wait_for_the_device_promises) {
  assert_scenario("wait_after_another_thread", SEED, true, "read");
}

int check_process(void) {
  const struct CMUnitTest tests[] = {
      CHECK(only_hip_initializes_itself),
      CHECK(the_environment_sets_the_devices),
      CHECK(a_bad_setting_ends_the_process),
      CHECK(a_violation_that_is_left_fails_the_process),
      CHECK(leaks_fail_the_process_on_request),
      CHECK(a_call_from_an_exit_handler_is_caught),
      CHECK(a_call_in_a_forked_child_is_caught_by_the_parent),
      CHECK(tsan_sees_copies_and_no_order_that_a_driver_lacks),
      CHECK(tsan_sees_the_order_that_a_wait_for_the_device_promises),
  };
  return cmocka_run_group_tests_name("process", tests, NULL, NULL);
}
