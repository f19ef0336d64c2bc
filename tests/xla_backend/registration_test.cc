#include "ferry/pinned.h"
#include "xla/stream_executor/cuda/cuda_platform_id.h"
#include "xla/stream_executor/host/host_platform_id.h"
#include "xla/stream_executor/rocm/rocm_platform_id.h"

#include "rig.h"

namespace ferry::test {
namespace {

void EachPlatformHasXlasId(void **) {
  assert_ptr_equal(TransferManager(FERRY_PLATFORM_HOST).PlatformId(), se::host::kHostPlatformId);
  assert_ptr_equal(TransferManager(FERRY_PLATFORM_CUDA).PlatformId(), se::cuda::kCudaPlatformId);
  assert_ptr_equal(TransferManager(FERRY_PLATFORM_ROCM).PlatformId(), se::rocm::kROCmPlatformId);
  assert_ptr_equal(rig.ferry->PlatformId(), rig.xla_platform->id());
}

void ASecondRegistrationIsAnError(void **) {
  assert_fails(RegisterTransferManager(rig.platform), kAlreadyExists, "drops XLA's own");
  assert_ptr_equal(assert_ok(TransferManager::Of(rig.executor)), rig.ferry);
  assert_fails(RegisterTransferManager(ferry_platform{}), kInvalidArgument, "0 is not one of");
}

void RegistrationNeedsNoDriver(void **) {
  // One of the two is always absent, and on the host platform both may be.
  const ferry_platform other =
      rig.platform == FERRY_PLATFORM_CUDA ? FERRY_PLATFORM_ROCM : FERRY_PLATFORM_CUDA;
  const TransferManager manager(other);
  assert_int_equal(manager.GetByteSizeRequirement(ShapeOf("(f32[], f32[])")), 16);
  assert_int_equal(manager.GetByteSizeRequirement(ShapeOf("f32[<=3]")), 16);
  assert_ok(RegisterTransferManager(other));
  assert_fails(RegisterTransferManager(other), kAlreadyExists, ferry_platform_name(other));
  assert_ptr_equal(Unregister(manager.PlatformId())->PlatformId(), manager.PlatformId());
}

void AnotherPlatformsExecutorIsRefused(void **) {
  TransferManager manager(rig.standin != nullptr ? FERRY_PLATFORM_HOST : FERRY_PLATFORM_CUDA);
  assert_fails(manager.Device(rig.executor).status(), kInvalidArgument,
               rig.xla_platform->Name().c_str());
  assert_fails(manager.Device(nullptr).status(), kInvalidArgument, "executor is null");
  assert_fails(TransferManager::Of(nullptr).status(), kInvalidArgument, "executor is null");
}

void OptionsReachTheManager(void **) {
  TransferManagerOptions options;
  options.pinned_limit_bytes = 8 << 20;
  options.strict_pinning = true;
  TransferManager manager(rig.platform, options);
  ferry_manager *inner = ferry_device_manager(assert_ok(manager.Device(rig.executor)));
  ferry_block *block = nullptr;
  ferry_error *error = ferry_pinned_acquire(inner, 9 << 20, &block);
  assert_int_equal(ferry_error_code(error), FERRY_RESOURCE_EXHAUSTED);
  ferry_error_destroy(error);
}

} // namespace

int RunRegistrationTests() {
  const CMUnitTest tests[] = {
      rig_test(EachPlatformHasXlasId),     rig_test(ASecondRegistrationIsAnError),
      rig_test(RegistrationNeedsNoDriver), rig_test(AnotherPlatformsExecutorIsRefused),
      rig_test(OptionsReachTheManager),
  };
  return cmocka_run_group_tests_name("registration", tests, nullptr, nullptr);
}

} // namespace ferry::test
