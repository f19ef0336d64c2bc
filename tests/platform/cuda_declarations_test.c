#include <stdio.h>
#include <stdlib.h>

#include <cudaTypedefs.h>

#include "platform/declarations.h"
#include "platform/gpu_api.h"

static void statuses_have_cudas_numbers(void **state) {
  (void)state;
  assert_int_equal(FY_GPU_SUCCESS, CUDA_SUCCESS);
  assert_int_equal(FY_GPU_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(FY_GPU_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
  assert_int_equal(FY_GPU_DEINITIALIZED, CUDA_ERROR_DEINITIALIZED);
  assert_int_equal(FY_CUDA_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY);
  assert_int_equal(FY_CUDA_DEVICE_UNAVAILABLE, CUDA_ERROR_DEVICE_UNAVAILABLE);
  assert_int_equal(FY_GPU_NO_DEVICE, CUDA_ERROR_NO_DEVICE);
  assert_int_equal(FY_GPU_INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT);
  assert_int_equal(FY_GPU_INVALID_HANDLE, CUDA_ERROR_INVALID_HANDLE);
  assert_int_equal(FY_GPU_NOT_READY, CUDA_ERROR_NOT_READY);
  assert_int_equal(FY_GPU_ILLEGAL_ADDRESS, CUDA_ERROR_ILLEGAL_ADDRESS);
  assert_int_equal(FY_GPU_LAUNCH_TIMEOUT, CUDA_ERROR_LAUNCH_TIMEOUT);
  assert_int_equal(FY_GPU_CONTEXT_DESTROYED, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  assert_int_equal(FY_GPU_ASSERT, CUDA_ERROR_ASSERT);
  assert_int_equal(FY_CUDA_HARDWARE_STACK_ERROR, CUDA_ERROR_HARDWARE_STACK_ERROR);
  assert_int_equal(FY_GPU_ALREADY_REGISTERED, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  assert_int_equal(FY_GPU_LAUNCH_FAILED, CUDA_ERROR_LAUNCH_FAILED);
  assert_int_equal(FY_GPU_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED);
  assert_int_equal(FY_CUDA_MPS_CLIENT_TERMINATED, CUDA_ERROR_MPS_CLIENT_TERMINATED);
  assert_int_equal(FY_GPU_CAPTURE_UNSUPPORTED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  assert_int_equal(FY_GPU_CAPTURE_WRONG_THREAD, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  assert_int_equal(FY_CUDA_EXTERNAL_DEVICE, CUDA_ERROR_EXTERNAL_DEVICE);
#if CUDA_VERSION >= 13000
  assert_int_equal(FY_CUDA_NEEDS_NEWER_DRIVER, CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER);
  assert_int_equal(FY_CUDA_CONTAINED, CUDA_ERROR_CONTAINED);
  assert_int_equal(FY_CUDA_TENSOR_MEMORY_LEAK, CUDA_ERROR_TENSOR_MEMORY_LEAK);
#endif
}

static void flags_have_cudas_numbers(void **state) {
  (void)state;
  assert_int_equal(FY_GPU_HOST_PORTABLE, CU_MEMHOSTALLOC_PORTABLE);
  assert_int_equal(FY_GPU_REGISTER_PORTABLE, CU_MEMHOSTREGISTER_PORTABLE);
  assert_int_equal(FY_CUDA_REGISTER_READ_ONLY, CU_MEMHOSTREGISTER_READ_ONLY);
  assert_int_equal(FY_GPU_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
  assert_int_equal(FY_GPU_EVENT_BLOCKING_SYNC, CU_EVENT_BLOCKING_SYNC);
  assert_int_equal(FY_GPU_EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING);
  assert_int_equal(FY_GPU_CAPTURE_MODE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
  assert_int_equal(FY_GPU_CAPTURE_STATUS_NONE, CU_STREAM_CAPTURE_STATUS_NONE);
  assert_int_equal(FY_GPU_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
  assert_int_equal(FY_CUDA_ATTRIBUTE_DEVICE_ADDRESS, CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
  assert_int_equal(FY_GPU_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED);
  assert_int_equal(FY_GPU_ATTRIBUTE_RANGE_START, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
  assert_int_equal(FY_GPU_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
  assert_int_equal(FY_GPU_MEMORY_TYPE_HOST, CU_MEMORYTYPE_HOST);
  assert_int_equal(FY_CUDA_LOOKUP_LEGACY_STREAM, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
}

static void types_are_passed_as_cudas_are(void **state) {
  (void)state;
  assert_same_size(fy_gpu_status, CUresult);
  assert_same_size(fy_gpu_device, CUdevice);
  assert_same_size(fy_gpu_attribute, CUpointer_attribute);
  assert_same_size(fy_gpu_capture_mode, CUstreamCaptureMode);
  assert_same_size(fy_gpu_capture_status, CUstreamCaptureStatus);
  assert_same_size(fy_cuda_lookup_result, CUdriverProcAddressQueryResult);
  assert_same_size(fy_gpu_address, CUdeviceptr);
  assert_same_size(fy_gpu_stream, CUstream);
  assert_same_size(fy_gpu_event, CUevent);
  assert_same_size(fy_cuda_context, CUcontext);
#if CUDA_VERSION >= 12080
  typedef fy_cuda_copy_attributes ours;
  assert_same_size(ours, CUmemcpyAttributes);
  assert_same_field(ours, source_access_order, CUmemcpyAttributes, srcAccessOrder);
  assert_same_field(ours, source_hint, CUmemcpyAttributes, srcLocHint);
  assert_same_field(ours, destination_hint, CUmemcpyAttributes, dstLocHint);
  assert_same_field(ours, flags, CUmemcpyAttributes, flags);
  assert_int_equal(FY_CUDA_ACCESS_IN_STREAM_ORDER, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
#endif
}

// With CUDA's types in place of those just compared, each signature must be CUDA's exactly.
#define fy_gpu_status CUresult
#define fy_gpu_device CUdevice
#define fy_gpu_attribute CUpointer_attribute
#define fy_gpu_capture_mode CUstreamCaptureMode
#define fy_gpu_capture_status CUstreamCaptureStatus
#define fy_cuda_lookup_result CUdriverProcAddressQueryResult
#define fy_gpu_address CUdeviceptr
#define fy_gpu_stream CUstream
#define fy_gpu_event CUevent
#define fy_cuda_context CUcontext
#define fy_cuda_green_context CUgreenCtx
#define fy_cuda_copy_attributes CUmemcpyAttributes

// The look-up gives the newest signature that is no newer than the version asked for.
static long version_given_for(const char *name, long asked) {
  char prefix[128];
  size_t length = (size_t)snprintf(prefix, sizeof prefix, "*PFN_%s_v", name);
  FILE *header = fopen(CUDA_TYPEDEFS_PATH, "r");
  assert_non_null(header);
  long newest = 0;
  char line[1024];
  while (fgets(line, sizeof line, header) != NULL) {
    const char *match = strstr(line, prefix);
    if (match == NULL) {
      continue;
    }
    char *end = NULL;
    long version = strtol(match + length, &end, 10);
    if (version > newest && version <= asked && *end == ')') {
      newest = version;
    }
  }
  assert_int_equal(fclose(header), 0);
  return newest;
}

// These paste and quote a name at once, before cuda.h can rename it.
// NOLINTBEGIN(bugprone-macro-parentheses): `parameters` is a list, and has its own.
#define CHECK(text, type, version, parameters)                                                     \
  assert_same_type(CUresult(*) parameters, type);                                                  \
  assert_int_equal(version_given_for(text, asked), version);
// NOLINTEND(bugprone-macro-parentheses)
#define CHECK_OWN(name, version, parameters)                                                       \
  CHECK(#name, PFN_##name##_v##version, version, parameters)
#define CHECK_SHARED(member, name, version, hip_name, parameters)                                  \
  CHECK(#name, PFN_##name##_v##version, version, parameters)

static void signatures_are_those_that_the_look_up_gives(void **state) {
  (void)state;
  long asked = FY_CUDA_VERSION;
  FY_GPU_FUNCTIONS(CHECK_SHARED)
  FY_CUDA_FUNCTIONS(CHECK_OWN)
  FY_CUDA_LOOKUP_FUNCTION(CHECK_OWN)
#if CUDA_VERSION >= 12080
  asked = 12040;
  FY_CUDA_GREEN_FUNCTION(CHECK_OWN)
  asked = 12080;
  FY_CUDA_BATCH_FUNCTION(CHECK_OWN)
#endif
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(statuses_have_cudas_numbers),
      cmocka_unit_test(flags_have_cudas_numbers),
      cmocka_unit_test(types_are_passed_as_cudas_are),
      cmocka_unit_test(signatures_are_those_that_the_look_up_gives),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
