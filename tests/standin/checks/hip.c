// What differs between the versions of HIP.
#include <dlfcn.h>

#include <hip/hip_runtime_api.h>

#include "standin/checks/fixture.h"

TEST(the_version_decides_the_exports) {
  int version;
  assert_succeeds(hipRuntimeGetVersion(&version));
  assert_int_equal(version / 10000000, hip_major());
  assert_int_equal(dlsym(RTLD_DEFAULT, "hipLaunchHostFunc") != NULL, hip_major() >= 6);
  assert_int_equal(dlsym(RTLD_DEFAULT, "hipStreamGetDevice") != NULL, hip_major() >= 6);
  assert_null(dlsym(RTLD_DEFAULT, "hipMemcpyBatchAsync"));
}

static int memory_type(const void *pointer) {
  hipPointerAttribute_t attributes;
  int type = -1;
  if (hipPointerGetAttributes(&attributes, pointer) == hipSuccess) {
    memcpy(&type, &attributes, sizeof type); // The field's name depends on the header.
  }
  return type;
}

TEST(the_version_decides_the_memory_types) {
  int shift = hip_major() >= 6;
  assert_int_equal(memory_type(&shift), shift - 1);
  assert_int_equal(memory_type(the.source + 1), shift);
  assert_int_equal(memory_type(the.device + 1), shift + 1);
}

TEST(a_range_size_is_cut_to_32_bits) {
  const size_t bytes = ((size_t)1 << 32) + 5;
  char *large = standin->pinned_allocate(bytes);
  uint32_t halves[2] = {0, 77};
  assert_succeeds(hipPointerGetAttribute(halves, HIP_POINTER_ATTRIBUTE_RANGE_SIZE, large));
  assert_int_equal(halves[0], 5);
  assert_int_equal(halves[1], 77);

  hipDeviceptr_t base;
  size_t whole;
  assert_succeeds(hipMemGetAddressRange(&base, &whole, large + bytes - 1));
  assert_ptr_equal(base, large);
  assert_int_equal(whole, bytes);
  standin->release(large);
}

TEST(from_7_the_last_error_lingers) {
  (void)hipGetLastError();
  assert_int_equal(hipSetDevice(2), hipErrorInvalidDevice);
  assert_int_equal(hipPeekAtLastError(), hipErrorInvalidDevice);
  assert_succeeds(hipSetDevice(0));
  assert_int_equal(hipGetLastError(), hip_major() >= 7 ? hipErrorInvalidDevice : hipSuccess);
  assert_succeeds(hipGetLastError());
}

TEST(a_stream_knows_its_device) {
  void *stream = standin->stream_create(STANDIN_FOREIGN_CONTEXT);
  assert_int_equal(hipGetStreamDeviceId(stream), 1);
  assert_int_equal(hipGetStreamDeviceId(the.first), 0);
  standin->stream_destroy(stream);
  assert_int_equal(hipGetStreamDeviceId(stream), -1);
  assert_caught(STANDIN_DEAD_HANDLE);
}

TEST(unsafe_calls_and_flags_are_caught) {
  int (*push_context)(void);
  void *address = dlsym(RTLD_DEFAULT, "hipCtxPushCurrent");
  memcpy(&push_context, &address, sizeof address);
  assert_refused(push_context(), STANDIN_WRONG_SYMBOL);

  hipEvent_t event;
  assert_refused(hipEventCreateWithFlags(&event, hipEventReleaseToDevice), STANDIN_BAD_ARGUMENT);
}

int check_vendor(void) {
  const struct CMUnitTest tests[] = {
      CHECK(the_version_decides_the_exports), CHECK(the_version_decides_the_memory_types),
      CHECK(a_range_size_is_cut_to_32_bits),  CHECK(from_7_the_last_error_lingers),
      CHECK(a_stream_knows_its_device),       CHECK(unsafe_calls_and_flags_are_caught),
  };
  return cmocka_run_group_tests_name("vendor", tests, NULL, NULL);
}
