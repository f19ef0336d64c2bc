#include "base/sized.h"
#include "support/check.h"

// One struct in three releases. The library is of the middle one.
typedef struct older {
  size_t struct_size;
  uint64_t first;
} older;

typedef struct current {
  size_t struct_size;
  uint64_t first;
  uint64_t second;
} current;

typedef struct newer {
  current known;
  uint64_t third;
} newer;

static const current filled = {sizeof(current), 1, 2};

static ferry_error *read_into(current *known, const void *given) {
  *known = filled;
  return fy_sized_read("options", known, sizeof *known, given);
}

static ferry_error *write_to(void *given) {
  return fy_sized_write("options", given, &filled, sizeof filled);
}

static void fields_that_the_caller_lacks_read_as_zero(void **state) {
  (void)state;
  current known;
  assert_ok(read_into(&known, NULL));
  assert_memory_equal(&known, &(current){0}, sizeof known);
  assert_ok(read_into(&known, &(older){sizeof(older), 7}));
  assert_int_equal(known.first, 7);
  assert_int_equal(known.second, 0);
}

static void a_newer_caller_must_leave_its_extra_fields_zero(void **state) {
  (void)state;
  current known;
  newer given = {.known = {sizeof given, 7, 8}};
  assert_ok(read_into(&known, &given));
  assert_int_equal(known.second, 8);
  ((unsigned char *)&given)[sizeof given - 1] = 1;
  assert_fails(read_into(&known, &given), FERRY_UNIMPLEMENTED, "options", "byte 31", FERRY_VERSION);
}

static void writing_stops_at_the_end_of_an_older_struct(void **state) {
  (void)state;
  current given = {sizeof(older), 9, 9};
  assert_ok(write_to(&given));
  assert_memory_equal(&given, (&(current){sizeof(older), 1, 9}), sizeof given);
}

static void writing_zeroes_the_rest_of_a_newer_struct(void **state) {
  (void)state;
  newer given = {{sizeof given, 9, 9}, 9};
  assert_ok(write_to(&given));
  assert_memory_equal(&given, (&(newer){{sizeof given, 1, 2}, 0}), sizeof given);
}

static void an_unset_size_is_refused_with_nothing_written(void **state) {
  (void)state;
  const size_t sizes[] = {0, sizeof(size_t) - 1, 4097, SIZE_MAX};
  for (size_t i = 0; i < sizeof sizes / sizeof sizes[0]; i++) {
    current known;
    current given = {sizes[i], 9, 9};
    assert_fails(read_into(&known, &given), FERRY_INVALID_ARGUMENT, "options.struct_size");
    assert_fails(write_to(&given), FERRY_INVALID_ARGUMENT, "sizeof(options)");
    assert_int_equal(given.first, 9);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(fields_that_the_caller_lacks_read_as_zero),
      cmocka_unit_test(a_newer_caller_must_leave_its_extra_fields_zero),
      cmocka_unit_test(writing_stops_at_the_end_of_an_older_struct),
      cmocka_unit_test(writing_zeroes_the_rest_of_a_newer_struct),
      cmocka_unit_test(an_unset_size_is_refused_with_nothing_written),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
