#include "host_memory.h"

#include <cstdint>
#include <memory>

#include "../handles.h"
#include "absl/log/log.h"
#include "absl/numeric/bits.h"
#include "absl/strings/str_cat.h"

namespace ferry {
namespace {

constexpr size_t kBlockAlignment = 64;

} // namespace

HostMemoryAllocator::Factory HostMemoryAllocator::FactoryFor(TransferManager *manager) {
  using Allocator = std::unique_ptr<xla::HostMemoryAllocator>;
  return [manager](const Options &options) -> absl::StatusOr<Allocator> {
    if (manager == nullptr) {
      return absl::InvalidArgumentError("ferry's host memory allocator needs a transfer manager");
    }
    if (manager->options_.strict_pinning) {
      return absl::InvalidArgumentError(
          "XLA's PJRT client cannot use a manager with strict_pinning: it may crash, or run a "
          "program on a failed upload, when it is refused memory");
    }
    if (!absl::has_single_bit(options.alignment)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the alignment ", options.alignment, " is not a power of two"));
    }
    return std::make_unique<HostMemoryAllocator>(manager, options.alignment);
  };
}

// XLA's GPU client numbers its local devices as the driver does. The device is only a hint, so a
// back end that numbers them otherwise still gets memory.
absl::StatusOr<ferry_block *> HostMemoryAllocator::Acquire(size_t bytes,
                                                           const AllocateOptions &options) {
  FERRY_ASSIGN_OR_RETURN(ferry_manager *const manager, manager_->Manager());
  const int ordinal = options.local_device_id.has_value() ? options.local_device_id->value() : -1;
  ferry_block *block = nullptr;
  if (ordinal >= 0 && ordinal < ferry_manager_device_count(manager)) {
    FERRY_ASSIGN_OR_RETURN(ferry_device *const device, manager_->DeviceAt(ordinal));
    FERRY_RETURN_IF_ERROR(internal::Take(ferry_pinned_acquire_near(device, bytes, &block)));
  } else {
    FERRY_RETURN_IF_ERROR(internal::Take(ferry_pinned_acquire(manager, bytes, &block)));
  }
  return block;
}

HostMemoryAllocator::OwnedPtr HostMemoryAllocator::Allocate(size_t size,
                                                            const AllocateOptions &options) {
  const size_t slack = alignment_ > kBlockAlignment ? alignment_ - kBlockAlignment : 0;
  size_t space = size <= SIZE_MAX - slack ? size + slack : SIZE_MAX;
  const absl::StatusOr<ferry_block *> block = Acquire(space, options);
  if (!block.ok()) {
    // XLA's interface has no other place for the cause.
    LOG(WARNING) << "ferry could not allocate " << size << " bytes on the host: " << block.status();
    return nullptr;
  }
  void *data = ferry_block_data(*block);
  std::align(alignment_, size, data, space);
  auto release = [](void * /*data*/, void *owner) {
    ferry_block_release(static_cast<ferry_block *>(owner));
  };
  return {static_cast<uint8_t *>(data), Deleter{release, *block}};
}

} // namespace ferry
