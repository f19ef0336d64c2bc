#include <stdatomic.h>

#include "base/error.h"
#include "base/fixtures.h"

static void warnings_reach_the_hook_only_while_it_is_set(void **state) {
  (void)state;
  captured_log log = {0};
  fy_warn("before");
  ferry_log_set_hook(capture_warning, &log);
  fy_warn("%d %s", 7, "slabs");
  ferry_log_set_hook(NULL, &log);
  fy_warn("after");
  assert_int_equal(log.count, 1);
  assert_string_equal(log.last, "7 slabs");
}

static void a_long_warning_keeps_its_beginning(void **state) {
  (void)state;
  captured_log log = {0};
  ferry_log_set_hook(capture_warning, &log);
  fy_warn("%-5000s", "start");
  ferry_log_set_hook(NULL, NULL);
  assert_memory_equal(log.last, "start", 5);
  assert_int_equal(strlen(log.last), 1023);
}

static void hand_over(void *context, const char *message) {
  ferry_log_set_hook(capture_warning, context);
  fy_warn("%s, passed on", message);
}

static void a_hook_may_replace_itself_and_warn(void **state) {
  (void)state;
  captured_log log = {0};
  ferry_log_set_hook(hand_over, &log);
  fy_warn("first");
  ferry_log_set_hook(NULL, NULL);
  assert_string_equal(log.last, "first, passed on");
}

static atomic_int ups;
static atomic_int downs;

static void count_up(void *context, const char *message) {
  (void)message;
  ++*(atomic_int *)context;
}

static void count_down(void *context, const char *message) {
  (void)message;
  --*(atomic_int *)context;
}

static void *swap_hooks_and_warn(void *context) {
  (void)context;
  for (int i = 0; i < 10000; i++) {
    ferry_log_set_hook(i % 2 ? count_up : count_down, i % 2 ? &ups : &downs);
    fy_warn("counted");
  }
  return NULL;
}

static void a_hook_never_gets_the_context_of_another(void **state) {
  (void)state;
  run_threads(4, swap_hooks_and_warn, NULL);
  ferry_log_set_hook(NULL, NULL);
  assert_int_equal(ups - downs, 4 * 10000);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(warnings_reach_the_hook_only_while_it_is_set),
      cmocka_unit_test(a_long_warning_keeps_its_beginning),
      cmocka_unit_test(a_hook_may_replace_itself_and_warn),
      cmocka_unit_test(a_hook_never_gets_the_context_of_another),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
