// Loads a vendor's real library, which the second argument names.
#include <dlfcn.h>
#include <stdlib.h>

#include "platform/driver.h"
#include "support/check.h"

static const char *path;

// Loading it first makes it the copy that ferry prefers.
static ferry_error *load(ferry_platform platform, const fy_driver **out_driver) {
  assert_non_null(dlopen(path, RTLD_NOW | RTLD_LOCAL));
  return fy_driver_load(platform, out_driver);
}

static void the_cuda_stub_has_no_device(void **state) {
  (void)state;
  const fy_driver *driver = NULL;
  for (int attempt = 0; attempt < 2; attempt++) {
    assert_fails(load(FERRY_PLATFORM_CUDA, &driver), FERRY_UNAVAILABLE, "no device for cuda", path,
                 "CUDA_ERROR_STUB_LIBRARY (34)");
  }
  assert_null(driver);
}

static void hip_has_no_device_or_one_that_opens(void **state) {
  (void)state;
  const fy_driver *driver = NULL;
  ferry_error *error = load(FERRY_PLATFORM_ROCM, &driver);
  if (error != NULL) {
    assert_fails(error, FERRY_UNAVAILABLE, "no device for rocm", "failed with hipError");
    assert_fails(load(FERRY_PLATFORM_ROCM, &driver), FERRY_UNAVAILABLE, "no device for rocm");
    return;
  }
  fy_context *context = NULL;
  assert_ok(driver->open(driver, 0, &context));
  assert_true(context->memory_bytes > 0);
  driver->close(context);
}

int main(int argc, char **argv) {
  const struct CMUnitTest cuda[] = {cmocka_unit_test(the_cuda_stub_has_no_device)};
  const struct CMUnitTest rocm[] = {cmocka_unit_test(hip_has_no_device_or_one_that_opens)};
  if (argc != 3) {
    print_error("usage: %s cuda|rocm LIBRARY\n", argv[0]);
    return EXIT_FAILURE;
  }
  path = argv[2];
  return strcmp(argv[1], "cuda") == 0 ? cmocka_run_group_tests(cuda, NULL, NULL)
                                      : cmocka_run_group_tests(rocm, NULL, NULL);
}
