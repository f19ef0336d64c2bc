#include "base/error.h"
#include "base/fixtures.h"
#include "support/failing_malloc.h"

static void null_means_success(void **state) {
  (void)state;
  assert_int_equal(ferry_error_code(NULL), FERRY_OK);
  assert_string_equal(ferry_error_message(NULL), "");
  assert_null(fy_error_share(NULL));
  ferry_error_destroy(NULL);
}

static void wrapping_keeps_the_code_and_prefixes_the_message(void **state) {
  (void)state;
  ferry_error *error = fy_error_wrap(fy_error(FERRY_NOT_FOUND, "100%% of %s", "x"), "step %d", 3);
  assert_string_equal(ferry_error_message(error), "step 3: 100% of x");
  assert_int_equal(ferry_error_code(error), FERRY_NOT_FOUND);
  ferry_error_destroy(error);
}

static void a_long_message_is_kept_whole(void **state) {
  (void)state;
  ferry_error *error = fy_error_wrap(fy_error(FERRY_INTERNAL, "%50000s", "a"), "%50000s", "b");
  assert_int_equal(strlen(ferry_error_message(error)), 100002);
  ferry_error_destroy(error);
}

static void create_copies_its_message_and_always_makes_a_failure(void **state) {
  (void)state;
  char message[] = "%s as typed";
  ferry_error *error = ferry_error_create(FERRY_UNAUTHENTICATED, message);
  message[0] = '\0';
  assert_fails(error, FERRY_UNAUTHENTICATED, "%s as typed");
  assert_fails(ferry_error_create(FERRY_OK, "zero"), FERRY_UNKNOWN, "zero");
  assert_fails(ferry_error_create((ferry_code)17, "beyond"), FERRY_UNKNOWN, "beyond");

  error = ferry_error_create(FERRY_ABORTED, NULL);
  assert_string_equal(ferry_error_message(error), "");
  ferry_error_destroy(error);
}

static void *share_and_destroy(void *error) {
  for (int i = 0; i < 10000; i++) {
    ferry_error_destroy(fy_error_wrap(fy_error_share(error), "again"));
  }
  return NULL;
}

static void a_shared_error_outlives_its_other_owners_unchanged(void **state) {
  (void)state;
  ferry_error *error = fy_error(FERRY_DATA_LOSS, "lost");
  run_threads(4, share_and_destroy, error);
  assert_string_equal(ferry_error_message(error), "lost");
  ferry_error_destroy(error);
}

static void first_prefers_the_earlier_error(void **state) {
  (void)state;
  assert_null(fy_error_first(NULL, NULL));
  assert_fails(fy_error_first(NULL, fy_error(FERRY_ABORTED, "two")), FERRY_ABORTED, "two");
  assert_fails(fy_error_first(fy_error(FERRY_INTERNAL, "one"), fy_error(FERRY_ABORTED, "two")),
               FERRY_INTERNAL, "one");
}

static void static_errors_need_no_memory_and_survive_destruction(void **state) {
  (void)state;
  size_t calls = malloc_calls();
  for (int i = 0; i < 3; i++) {
    assert_fails(fy_error_share(fy_timed_out()), FERRY_DEADLINE_EXCEEDED, "timed out");
    assert_fails(fy_out_of_memory(), FERRY_RESOURCE_EXHAUSTED, "out of host memory");
  }
  assert_int_equal(malloc_calls(), calls);
}

static void an_error_is_still_reported_when_malloc_fails(void **state) {
  (void)state;
  malloc_fail_after(0);
  assert_fails(fy_error(FERRY_INTERNAL, "unsaid"), FERRY_RESOURCE_EXHAUSTED, "out of host memory");
  for (size_t successes = 0; successes < 3; successes++) {
    ferry_error *cause = fy_error(FERRY_INTERNAL, "cause");
    malloc_fail_after(successes);
    assert_fails(fy_error_wrap(cause, "unsaid"), FERRY_INTERNAL, "cause");
    assert_true(malloc_has_failed());
  }
}

static ferry_error *increment(int *counter) {
  FY_REQUIRE(counter);
  ++*counter;
  return NULL;
}

static ferry_error *increment_both(int *first, int *second) {
  FY_TRY(increment(first));
  return increment(second);
}

static void require_names_the_argument_and_try_stops_there(void **state) {
  (void)state;
  int count = 0;
  assert_fails(increment_both(NULL, &count), FERRY_INVALID_ARGUMENT, "increment: counter is null");
  assert_int_equal(count, 0);
  assert_ok(increment_both(&count, &count));
  assert_int_equal(count, 2);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(null_means_success),
      cmocka_unit_test(wrapping_keeps_the_code_and_prefixes_the_message),
      cmocka_unit_test(a_long_message_is_kept_whole),
      cmocka_unit_test(create_copies_its_message_and_always_makes_a_failure),
      cmocka_unit_test(a_shared_error_outlives_its_other_owners_unchanged),
      cmocka_unit_test(first_prefers_the_earlier_error),
      cmocka_unit_test(static_errors_need_no_memory_and_survive_destruction),
      cmocka_unit_test(an_error_is_still_reported_when_malloc_fails),
      cmocka_unit_test(require_names_the_argument_and_try_stops_there),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
