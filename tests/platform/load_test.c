// Platforms' numbers, and loading on a machine that has no GPU library.
#include <stdlib.h>

#include "platform/driver.h"
#include "platform/hidden_libraries.h"
#include "platform/numa.h"
#include "support/check.h"

static void platforms_have_names_and_pointer_sizes(void **state) {
  (void)state;
  assert_string_equal(ferry_platform_name(FERRY_PLATFORM_HOST), "host");
  assert_string_equal(ferry_platform_name(FERRY_PLATFORM_CUDA), "cuda");
  assert_string_equal(ferry_platform_name(FERRY_PLATFORM_ROCM), "rocm");
  assert_int_equal(ferry_platform_pointer_bytes(FERRY_PLATFORM_HOST), sizeof(void *));
  assert_int_equal(ferry_platform_pointer_bytes(FERRY_PLATFORM_CUDA), 8);
  assert_int_equal(ferry_platform_pointer_bytes(FERRY_PLATFORM_ROCM), 8);
}

static void other_numbers_are_no_platform(void **state) {
  (void)state;
  const ferry_platform numbers[] = {0, 4, (ferry_platform)-1};
  for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++) {
    const fy_driver *driver = NULL;
    assert_null(ferry_platform_name(numbers[i]));
    assert_int_equal(ferry_platform_pointer_bytes(numbers[i]), 0);
    assert_fails(fy_driver_load(numbers[i], &driver), FERRY_INVALID_ARGUMENT, "is no platform");
    assert_null(driver);
  }
}

static void a_missing_driver_lists_what_was_tried(void **state) {
  (void)state;
  const fy_driver *driver = NULL;
  assert_fails(fy_driver_load(FERRY_PLATFORM_CUDA, &driver), FERRY_UNAVAILABLE,
               "no driver for cuda", "libcuda.so.1", "No such file");
  unsetenv("ROCM_PATH");
  assert_fails(fy_driver_load(FERRY_PLATFORM_ROCM, &driver), FERRY_UNAVAILABLE,
               "no driver for rocm", "libamdhip64.so.7", "libamdhip64.so.6",
               "/opt/rocm/lib/libamdhip64.so.5");
  assert_null(driver);
}

static void a_library_without_the_functions_is_no_driver(void **state) {
  (void)state;
  const fy_driver *driver = NULL;
  setenv("ROCM_PATH", PROFILERS, 1);
  assert_fails(fy_driver_load(FERRY_PLATFORM_ROCM, &driver), FERRY_UNAVAILABLE,
               "no driver for rocm", PROFILERS "/lib/libamdhip64.so.6 lacks hip", "HIP 5.2");
}

static void the_numa_node_comes_from_the_bus_id(void **state) {
  (void)state;
  assert_int_equal(fy_pci_numa_node(PCI_DEVICES, "0000:3B:00.0"), 1);
  assert_int_equal(fy_pci_numa_node(PCI_DEVICES, "00000000:3b:00.0"), 1);
  assert_int_equal(fy_pci_numa_node(PCI_DEVICES, "0000:01:00.0"), -1);
  assert_int_equal(fy_pci_numa_node(PCI_DEVICES, "0000:02:00.0"), -1);
  assert_int_equal(fy_pci_numa_node(PCI_DEVICES, "unknown"), -1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(platforms_have_names_and_pointer_sizes),
      cmocka_unit_test(other_numbers_are_no_platform),
      cmocka_unit_test(a_missing_driver_lists_what_was_tried),
      cmocka_unit_test(a_library_without_the_functions_is_no_driver),
      cmocka_unit_test(the_numa_node_comes_from_the_bus_id),
  };
  hide_libraries_outside(PROFILERS);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
