#include "base/fixtures.h"
#include "base/fork.h"

static bool is_refused(void *context) {
  (void)context;
  ferry_error *error = fy_fork_check();
  bool says_why = ferry_error_code(error) == FERRY_FAILED_PRECONDITION &&
                  strstr(ferry_error_message(error), "forked child") != NULL;
  ferry_error_destroy(error);
  return says_why;
}

static bool is_refused_with_its_own_child(void *context) {
  return is_refused(context) && holds_in_child(is_refused, context);
}

static bool can_start_watching(void *context) {
  fy_fork_watch();
  return !is_refused(context) && holds_in_child(is_refused, context);
}

// One test, because the watch cannot be undone.
static void only_children_forked_after_the_watch_are_refused(void **state) {
  (void)state;
  assert_true(holds_in_child(can_start_watching, NULL));
  fy_fork_watch();
  fy_fork_watch();
  assert_true(holds_in_child(is_refused_with_its_own_child, NULL));
  assert_ok(fy_fork_check());
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_children_forked_after_the_watch_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
