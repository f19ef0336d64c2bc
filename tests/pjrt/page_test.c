// Runs the C in the manual's pages about PJRT on a real plugin.
#include <stdlib.h>

#include "pjrt/front_end.h"
#include "pjrt/programs.h"

#define check assert_ok

static void the_first_program_negates_its_argument(void **state) {
  (void)state;
  const char *plugin_path = getenv("FERRY_PJRT_PLUGIN");
#include "page-pjrt.h"
  assert_memory_equal(values, ((float[]){-1, -2, -3, -4}), sizeof values);
}

static int32_t total;

static void use(const int32_t *values) {
  total += values[0];
}

static ferry_error *read_as_the_page_does(ferry_pjrt_executable *program, ferry_outfeed *out) {
  ferry_pjrt_argument argument = FROM_HOST(VECTOR(7));
#include "page-pjrt-executions.h"
  return error;
}

static void the_reader_ends_with_the_program_however_that_ends(void **state) {
  (void)state;
  assert_ok(read_as_the_page_does(rig_compile(WRITE_ITEM, 0), rig_outfeed(0, "out")));
  assert_int_equal(total, 7);
  ferry_pjrt_executable *failing = rig_compile(WRITE_ITEM, 0);
  assert_fails(read_as_the_page_does(failing, rig_outfeed(0, "misspelt")), FERRY_NOT_FOUND,
               "no outfeed named \"out\"");
}

static void a_front_end_downloads_its_own_buffer(void **state) {
  (void)state;
  PJRT_Client *pjrt_client = front_create_client();
  PJRT_Buffer *result =
      front_upload(pjrt_client, 0, PJRT_Buffer_Type_S32, VECTOR(1, 2, 3, 4), LENGTH);
#include "page-pjrt-adopt.h"
  assert_int_equal(live, LENGTH);
  assert_memory_equal(values, VECTOR(1, 2, 3, 4), sizeof values);
  front_destroy(result);
  front_destroy_client(pjrt_client);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_first_program_negates_its_argument),
      front_test(the_reader_ends_with_the_program_however_that_ends),
      cmocka_unit_test(a_front_end_downloads_its_own_buffer),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
