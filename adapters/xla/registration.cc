// This file adds ferry to XLA's registry of transfer managers.
#include "transfer_manager.h"

#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "handles.h"
#include "xla/stream_executor/cuda/cuda_platform_id.h"
#include "xla/stream_executor/host/host_platform_id.h"
#include "xla/stream_executor/rocm/rocm_platform_id.h"

namespace ferry {
namespace {

XlaPlatformId IdInXla(ferry_platform platform) {
  switch (platform) {
  case FERRY_PLATFORM_HOST:
    return se::host::kHostPlatformId;
  case FERRY_PLATFORM_CUDA:
    return se::cuda::kCudaPlatformId;
  case FERRY_PLATFORM_ROCM:
    return se::rocm::kROCmPlatformId;
  }
  return nullptr;
}

// XLA's registry can be searched only with a whole platform, so this class stands in for one.
// Asking XLA for the real platform would initialise its driver.
class PlatformKey final : public se::Platform {
public:
  explicit PlatformKey(ferry_platform platform)
      : id_(IdInXla(platform)), name_(ferry_platform_name(platform)) {}

  XlaPlatformId id() const override {
    return id_;
  }
  const std::string &Name() const override {
    return name_;
  }
  int VisibleDeviceCount() const override {
    return 0;
  }
  absl::StatusOr<std::unique_ptr<se::DeviceDescription>>
  DescriptionForDevice(int /*ordinal*/) const override {
    return absl::NotFoundError("a registry key has no devices");
  }
  absl::StatusOr<se::StreamExecutor *> ExecutorForDevice(int /*ordinal*/) override {
    return absl::NotFoundError("a registry key has no devices");
  }

private:
  XlaPlatformId id_;
  std::string name_;
};

// XLA's registry takes a function with no context, so each platform has its own function and its
// own copy of the options.
template <ferry_platform platform> absl::Status Register(const TransferManagerOptions &options) {
  static std::mutex mutex;
  static TransferManagerOptions registered_options;
  const std::lock_guard lock(mutex);

  // Registering twice would abort the process.
  const PlatformKey key(platform);
  if (xla::TransferManager::GetForPlatform(&key).ok()) {
    return absl::AlreadyExistsError(
        absl::StrCat("XLA already has a transfer manager for ", key.Name(),
                     ": register ferry once, in a build that drops XLA's own registration"));
  }
  registered_options = options;
  xla::TransferManager::RegisterTransferManager(
      key.id(), []() -> std::unique_ptr<xla::TransferManager> {
        return std::make_unique<TransferManager>(platform, registered_options);
      });
  return absl::OkStatus();
}

} // namespace

absl::Status RegisterTransferManager(ferry_platform platform,
                                     const TransferManagerOptions &options) {
  switch (platform) {
  case FERRY_PLATFORM_HOST:
    return Register<FERRY_PLATFORM_HOST>(options);
  case FERRY_PLATFORM_CUDA:
    return Register<FERRY_PLATFORM_CUDA>(options);
  case FERRY_PLATFORM_ROCM:
    return Register<FERRY_PLATFORM_ROCM>(options);
  }
  return absl::InvalidArgumentError(
      absl::StrCat(static_cast<int>(platform), " is not one of ferry's platforms"));
}

XlaPlatformId TransferManager::PlatformId() const {
  return IdInXla(platform_);
}

absl::StatusOr<TransferManager *> TransferManager::Of(se::StreamExecutor *executor) {
  if (executor == nullptr) {
    return absl::InvalidArgumentError("the executor is null");
  }
  FERRY_ASSIGN_OR_RETURN(xla::TransferManager *const registered,
                         GetForPlatform(executor->GetPlatform()));
  if (auto *manager = dynamic_cast<TransferManager *>(registered)) {
    return manager;
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "the transfer manager for ", executor->GetPlatform()->Name(), " is not ferry's"));
}

} // namespace ferry
