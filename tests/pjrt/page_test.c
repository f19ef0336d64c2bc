// Runs the C in docs/pjrt.md on a real plugin.
#include <stdlib.h>

#include "ferry/pjrt.h"
#include "support/check.h"

#define check assert_ok

static void the_first_program_negates_its_argument(void **state) {
  (void)state;
  const char *plugin_path = getenv("FERRY_PJRT_PLUGIN");
#include "pjrt_page.h"
  assert_memory_equal(values, ((float[]){-1, -2, -3, -4}), sizeof values);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_first_program_negates_its_argument)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
