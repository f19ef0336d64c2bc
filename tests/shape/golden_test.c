// ferry against the answers of real XLA. Usage: shape_golden_test [FILE_OR_FOLDER...]
#include "support/golden.h"

#include <inttypes.h>
#include <stdlib.h>

#include "ferry/shape.h"
#include "support/check.h"

enum {
  POINTER_BYTES = 8
};

static bool text_matches(const golden_row *row, const ferry_shape *shape) {
  size_t capacity = ferry_shape_print(shape, NULL, 0) + 1;
  char *text = test_malloc(capacity);
  ferry_shape_print(shape, text, capacity);
  bool matches = strcmp(text, row->columns[1]) == 0 || golden_differs(row, "printed as %s", text);
  test_free(text);
  return matches;
}

// Consumes one of the comma-separated `sizes` for each node, in pre-order.
static bool sizes_match(const golden_row *row, const ferry_shape *shape, char **sizes) {
  const char *expected = strsep(sizes, ",");
  int64_t bytes = ferry_shape_device_bytes(shape, POINTER_BYTES);
  if (expected == NULL || bytes != strtoll(expected, NULL, 10)) {
    return golden_differs(row, "a size is %" PRId64 ", not %s", bytes,
                          expected ? expected : "absent");
  }
  for (size_t i = 0; i < ferry_shape_child_count(shape); i++) {
    if (!sizes_match(row, ferry_shape_child(shape, i), sizes)) {
      return false;
    }
  }
  return true;
}

// Null if the column is refused.
static ferry_shape *parse_column(const golden_row *row, size_t column) {
  ferry_shape *shape = NULL;
  const char *text = row->columns[column];
  ferry_error *error = ferry_shape_parse(text, strlen(text), &shape);
  if (error != NULL) {
    golden_differs(row, "%s", ferry_error_message(error));
    ferry_error_destroy(error);
  }
  return shape;
}

static bool check_shape(golden_row *row, void *context) {
  (void)context;
  ferry_shape *shape = parse_column(row, 0);
  ferry_shape *canonical = parse_column(row, 1);
  char *sizes = row->columns[2];
  bool matches =
      shape != NULL && canonical != NULL && text_matches(row, shape) &&
      sizes_match(row, shape, &sizes) &&
      (sizes == NULL || golden_differs(row, "no nodes for the sizes %s", sizes)) &&
      (ferry_shape_equal(shape, canonical) || golden_differs(row, "unequal to its canonical form"));
  ferry_shape_release(canonical);
  ferry_shape_release(shape);
  return matches;
}

static bool check_rejected(golden_row *row, void *context) {
  (void)context;
  ferry_shape *shape = NULL;
  ferry_error *error = ferry_shape_parse(row->columns[0], strlen(row->columns[0]), &shape);
  bool is_refused = ferry_error_code(error) == FERRY_INVALID_ARGUMENT && shape == NULL &&
                    strstr(ferry_error_message(error), " at position ") != NULL;
  if (!is_refused) {
    golden_differs(row, "not refused with a position: %s", ferry_error_message(error));
  }
  ferry_error_destroy(error);
  ferry_shape_release(shape);
  return is_refused;
}

static void every_row_gives_xlas_answer(void **state) {
  (void)state;
  size_t accepted = golden_check_rows(GOLDEN_SHAPE, check_shape, NULL);
  size_t rejected = golden_check_rows(GOLDEN_REJECTED, check_rejected, NULL);
  print_message("%zu shapes and %zu rejected texts\n", accepted, rejected);
  if (accepted + rejected == 0) {
    fail_msg("the files given hold no row about shapes");
  }
}

int main(int argc, char **argv) {
  golden_use_arguments(argc, argv);
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_row_gives_xlas_answer)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
