// What a build without PJRT's header says.
#include "ferry/pjrt.h"
#include "support/check.h"

static void loading_a_plugin_says_what_to_install(void **state) {
  (void)state;
  ferry_pjrt_client *client = NULL;
  assert_fails(ferry_pjrt_client_create("plugin.so", NULL, &client), FERRY_UNIMPLEMENTED,
               "pjrt_c_api.h", "pip install xla-cpu-pjrt", "FERRY_PJRT_INCLUDE_DIR");
  assert_fails(ferry_pjrt_client_adopt(NULL, NULL, NULL, &client), FERRY_UNIMPLEMENTED,
               "pjrt_c_api.h");
  assert_null(client);
  assert_ok(ferry_pjrt_client_destroy(client));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(loading_a_plugin_says_what_to_install)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
