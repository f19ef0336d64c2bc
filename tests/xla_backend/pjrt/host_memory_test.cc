// The client's host memory allocator.
#include <cstring>

#include "clients.h"

namespace ferry::test {
namespace {

absl::StatusOr<std::unique_ptr<xla::HostMemoryAllocator>> MakeAllocator(TransferManager *manager,
                                                                        size_t alignment = 64) {
  xla::HostMemoryAllocator::Options options;
  options.alignment = alignment;
  return HostMemoryAllocator::FactoryFor(manager)(std::move(options));
}

void MemoryIsThePoolsAndAligned(void **) {
  TransferManager manager(rig.platform);
  for (const size_t alignment : {1, 64, 4096}) {
    const auto allocator = assert_ok(MakeAllocator(&manager, alignment));
    for (const size_t size : {0, 1, 100, 5000, 3 << 20}) {
      const auto first = allocator->Allocate(size);
      const auto second = allocator->Allocate(size);
      assert_true(first != nullptr && second != nullptr);
      assert_int_equal(reinterpret_cast<uintptr_t>(first.get()) % alignment, 0);
      assert_int_equal(reinterpret_cast<uintptr_t>(second.get()) % alignment, 0);
      std::memset(first.get(), 1, size);
      std::memset(second.get(), 2, size);
      assert_null(std::memchr(first.get(), 2, size));
      assert_true(PoolStats(manager).in_use_bytes >= 2 * size);
      standin_pinned_block block;
      assert_true(rig.standin == nullptr || rig.standin->describe_pinned(first.get(), &block));
    }
    assert_int_equal(PoolStats(manager).in_use_bytes, 0);
  }
  assert_fails(MakeAllocator(&manager, 48).status(), kInvalidArgument, "48", "power of two");
  assert_fails(MakeAllocator(nullptr).status(), kInvalidArgument, "needs a transfer manager");
}

// A process that was given only the second GPU must not get a context on the first.
void MemoryComesFromTheDeviceThatWillUseIt(void **) {
  TransferManager manager(rig.platform);
  const auto allocator = assert_ok(MakeAllocator(&manager));
  xla::HostMemoryAllocator::AllocateOptions options;
  options.local_device_id = xla::LocalDeviceId(1);
  const auto memory = allocator->Allocate(100, options);
  assert_non_null(memory.get());
  if (standin_pinned_block block; rig.standin != nullptr) {
    assert_true(rig.standin->describe_pinned(memory.get(), &block));
    assert_int_equal(block.device, 1);
  }
  options.local_device_id = xla::LocalDeviceId(100000);
  assert_non_null(allocator->Allocate(100, options).get());
}

void PastTheLimitMemoryIsUnpinnedOrNull(void **) {
  TransferManagerOptions options;
  options.pinned_limit_bytes = 8 << 20;
  TransferManager lenient(rig.platform, options);
  assert_non_null(HostMemoryAllocator(&lenient).Allocate(9 << 20).get());
  assert_int_equal(PoolStats(lenient).fallbacks, 1);
  assert_null(HostMemoryAllocator(&lenient, 4096).Allocate(SIZE_MAX - 1).get());

  options.strict_pinning = true;
  TransferManager strict(rig.platform, options);
  assert_null(HostMemoryAllocator(&strict).Allocate(9 << 20).get());
  assert_fails(MakeAllocator(&strict).status(), kInvalidArgument, "strict_pinning");
}

} // namespace

int RunPjrtHostMemoryTests() {
  const CMUnitTest tests[] = {
      rig_test(MemoryIsThePoolsAndAligned),
      rig_test(MemoryComesFromTheDeviceThatWillUseIt),
      rig_test(PastTheLimitMemoryIsUnpinnedOrNull),
  };
  return cmocka_run_group_tests_name("pjrt host memory", tests, nullptr, nullptr);
}

} // namespace ferry::test
