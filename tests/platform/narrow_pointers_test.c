#include "ferry/manager.h"
#include "support/check.h"

static void the_generator_finds_four_bytes_for_32_bit_nvptx(void **state) {
  (void)state;
  assert_int_equal(ferry_platform_pointer_bytes(FERRY_PLATFORM_CUDA), 4);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_generator_finds_four_bytes_for_32_bit_nvptx),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
