#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>

#include "platform/declarations.h"
#include "platform/gpu_api.h"

static void statuses_have_hips_numbers(void **state) {
  (void)state;
  assert_int_equal(FY_GPU_SUCCESS, hipSuccess);
  assert_int_equal(FY_GPU_INVALID_VALUE, hipErrorInvalidValue);
  assert_int_equal(FY_GPU_OUT_OF_MEMORY, hipErrorOutOfMemory);
  assert_int_equal(FY_GPU_DEINITIALIZED, hipErrorDeinitialized);
  assert_int_equal(FY_GPU_NO_DEVICE, hipErrorNoDevice);
  assert_int_equal(FY_GPU_INVALID_CONTEXT, hipErrorInvalidContext);
  assert_int_equal(FY_GPU_INVALID_HANDLE, hipErrorInvalidHandle);
  assert_int_equal(FY_GPU_ILLEGAL_ADDRESS, hipErrorIllegalAddress);
  assert_int_equal(FY_GPU_LAUNCH_TIMEOUT, hipErrorLaunchTimeOut);
  assert_int_equal(FY_GPU_CONTEXT_DESTROYED, hipErrorContextIsDestroyed);
  assert_int_equal(FY_GPU_ASSERT, hipErrorAssert);
  assert_int_equal(FY_GPU_ALREADY_REGISTERED, hipErrorHostMemoryAlreadyRegistered);
  assert_int_equal(FY_GPU_LAUNCH_FAILED, hipErrorLaunchFailure);
  assert_int_equal(FY_GPU_NOT_SUPPORTED, hipErrorNotSupported);
  assert_int_equal(FY_GPU_CAPTURE_UNSUPPORTED, hipErrorStreamCaptureUnsupported);
  assert_int_equal(FY_GPU_CAPTURE_WRONG_THREAD, hipErrorStreamCaptureWrongThread);
}

static void flags_have_hips_numbers(void **state) {
  (void)state;
  assert_int_equal(FY_GPU_HOST_PORTABLE, hipHostMallocPortable);
  assert_int_equal(FY_GPU_REGISTER_PORTABLE, hipHostRegisterPortable);
  assert_int_equal(FY_HIP_HOST_NUMA_USER, hipHostMallocNumaUser);
  assert_int_equal(FY_GPU_STREAM_NON_BLOCKING, hipStreamNonBlocking);
  assert_int_equal(FY_GPU_EVENT_BLOCKING_SYNC, hipEventBlockingSync);
  assert_int_equal(FY_GPU_EVENT_DISABLE_TIMING, hipEventDisableTiming);
  assert_int_equal(FY_HIP_EVENT_RELEASE_TO_SYSTEM, hipEventReleaseToSystem);
  assert_int_equal(FY_GPU_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed);
  assert_int_equal(FY_GPU_CAPTURE_STATUS_NONE, hipStreamCaptureStatusNone);
  assert_int_equal(FY_GPU_ATTRIBUTE_MEMORY_TYPE, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE);
  assert_int_equal(FY_GPU_ATTRIBUTE_IS_MANAGED, HIP_POINTER_ATTRIBUTE_IS_MANAGED);
  assert_int_equal(FY_GPU_ATTRIBUTE_RANGE_START, HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR);
  assert_int_equal(FY_GPU_ATTRIBUTE_RANGE_SIZE, HIP_POINTER_ATTRIBUTE_RANGE_SIZE);
#if HIP_VERSION_MAJOR < 6
  assert_int_equal(FY_HIP5_MEMORY_TYPE_HOST, hipMemoryTypeHost);
#else
  assert_int_equal(FY_GPU_MEMORY_TYPE_HOST, hipMemoryTypeHost);
#endif
}

static void types_are_passed_as_hips_are(void **state) {
  (void)state;
  assert_same_size(fy_gpu_status, hipError_t);
  assert_same_size(fy_gpu_device, hipDevice_t);
  assert_same_size(fy_gpu_attribute, hipPointer_attribute);
  assert_same_size(fy_gpu_capture_mode, hipStreamCaptureMode);
  assert_same_size(fy_gpu_capture_status, hipStreamCaptureStatus);
  assert_same_size(fy_gpu_address, hipDeviceptr_t);
  assert_same_size(fy_gpu_stream, hipStream_t);
  assert_same_size(fy_gpu_event, hipEvent_t);
}

// With HIP's types in place of those just compared, each signature must be HIP's exactly.
#define fy_gpu_status hipError_t
#define fy_gpu_device hipDevice_t
#define fy_gpu_attribute hipPointer_attribute
#define fy_gpu_capture_mode hipStreamCaptureMode
#define fy_gpu_capture_status hipStreamCaptureStatus
#define fy_gpu_address hipDeviceptr_t
#define fy_gpu_stream hipStream_t
#define fy_gpu_event hipEvent_t
#if HIP_VERSION_MAJOR < 7
#define fy_gpu_source void * // It became const in 7.
#endif

#define CHECK_OWN(name, result, parameters) assert_same_type(result parameters, __typeof__(name));
#define CHECK_SHARED(member, cuda_name, version, name, parameters)                                 \
  CHECK_OWN(name, hipError_t, parameters)

static void signatures_are_hips(void **state) {
  (void)state;
  FY_GPU_FUNCTIONS(CHECK_SHARED)
  FY_HIP_FUNCTIONS(CHECK_OWN)
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(statuses_have_hips_numbers),
      cmocka_unit_test(flags_have_hips_numbers),
      cmocka_unit_test(types_are_passed_as_hips_are),
      cmocka_unit_test(signatures_are_hips),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
