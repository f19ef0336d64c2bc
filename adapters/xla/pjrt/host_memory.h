// This class gives XLA's PJRT client its host memory from ferry's pinned pool.
#ifndef FERRY_ADAPTERS_XLA_PJRT_HOST_MEMORY_H
#define FERRY_ADAPTERS_XLA_PJRT_HOST_MEMORY_H

#include <cstddef>

#include "../transfer_manager.h"
#include "ferry/pinned.h"
#include "xla/pjrt/host_memory_allocator.h"

namespace ferry {

// Every method is thread-safe. The pool is that of `manager`, which must outlive the allocator and
// its memory.
class HostMemoryAllocator final : public xla::HostMemoryAllocator {
public:
  // Returns a value for GpuClientOptions::host_memory_allocator_factory. The pool pins its own
  // memory, so the functions that XLA offers for that go unused. It refuses a manager with strict
  // pinning, since XLA does not always notice that it got no memory.
  static Factory FactoryFor(TransferManager *manager);

  explicit HostMemoryAllocator(TransferManager *manager, size_t alignment = Options().alignment)
      : manager_(manager), alignment_(alignment) {}

  TransferManager *manager() const {
    return manager_;
  }

  // The memory comes from the NUMA node of the options' device. Past the pool's limit it is not
  // pinned or, with strict pinning, the result is null and the cause is logged.
  OwnedPtr Allocate(size_t size, const AllocateOptions &options) override;
  using xla::HostMemoryAllocator::Allocate;

private:
  absl::StatusOr<ferry_block *> Acquire(size_t bytes, const AllocateOptions &options);

  TransferManager *const manager_;
  const size_t alignment_;
};

} // namespace ferry

#endif
