#include "clients.h"

#include <utility>

#include "xla/pjrt/gpu/se_gpu_pjrt_client.h"
#include "xla/pjrt/gpu/se_gpu_topology_description.h"
#include "xla/pjrt/se/se_raw_buffer.h"

#include "assemble.h"

namespace ferry::test {
namespace {

constexpr int kPjrtDevices = 2;

template <typename Client, typename RawClient>
AnyClient AssembleOnStandin(const Executors &executors, HostAllocator allocator) {
  const bool is_cuda = rig.platform == FERRY_PLATFORM_CUDA;
  const xla::PjRtPlatformId id = is_cuda ? xla::CudaId() : xla::RocmId();
  return Assemble<Client>(
      std::make_shared<xla::StreamExecutorGpuTopologyDescription>(
          id, is_cuda ? xla::CudaName() : xla::RocmName(),
          std::make_shared<xla::GpuTopology>("", 1, 1, kPjrtDevices)),
      std::make_unique<RawClient>(id, StatesOf(executors, true), DeviceAllocatorOf(executors),
                                  xla::ClientLibrary::LocalClientOrDie(), std::move(allocator),
                                  /*should_stage_host_to_device_transfers=*/true,
                                  /*async_work_runner=*/nullptr, executors.front()),
      kPjrtDevices);
}

template <typename Client>
AnyClient AssembleOnRig(bool with_ferrys_raw_client, HostAllocator allocator) {
  using HostRaw = xla::PjRtStreamExecutorRawClient;
  using GpuRaw = xla::StreamExecutorGpuRawClient;
  const Executors executors = {rig.executor, assert_ok(rig.xla_platform->ExecutorForDevice(1))};
  if (rig.standin != nullptr) {
    return with_ferrys_raw_client
               ? AssembleOnStandin<Client, RawClient<GpuRaw>>(executors, std::move(allocator))
               : AssembleOnStandin<Client, GpuRaw>(executors, std::move(allocator));
  }
  return with_ferrys_raw_client
             ? AssembleOnHost<Client, RawClient<HostRaw>>(executors, DeviceAllocatorOf(executors),
                                                          std::move(allocator), true)
             : AssembleOnHost<Client, HostRaw>(executors, DeviceAllocatorOf(executors),
                                               std::move(allocator), true);
}

PjrtBuffer WhenReady(absl::StatusOr<PjrtBuffer> made) {
  PjrtBuffer buffer = assert_ok(std::move(made));
  assert_ok(buffer->GetReadyFuture().Await());
  return buffer;
}

} // namespace

Pjrt::Pjrt(Parts parts, TransferManager *manager) {
  HostAllocator allocator;
  if (parts.allocator) {
    xla::GpuClientOptions options;
    options.host_memory_allocator_factory = HostMemoryAllocator::FactoryFor(manager);
    allocator = assert_ok(options.host_memory_allocator_factory({}));
  }
  client_ = parts.client ? AssembleOnRig<PjRtClient>(parts.raw_client, std::move(allocator))
                         : AssembleOnRig<xla::PjRtStreamExecutorClient>(parts.raw_client,
                                                                        std::move(allocator));
  state_ = assert_ok(raw_client().AllocateRawBufferForExecute(memory(), 0, false))
               ->down_cast<xla::PjRtStreamExecutorRawBuffer>()
               ->local_device();
  TakeCalls();
}

xla::PjRtStreamExecutorRawClient &Pjrt::raw_client() const {
  return *client_->raw_client();
}

xla::PjRtMemorySpace *Pjrt::memory(int device) const {
  return assert_ok(client_->devices()[device]->default_memory_space());
}

xla::LocalDeviceState &Pjrt::state() const {
  return *state_;
}

PjrtBuffer Pjrt::Put(const xla::LiteralSlice &value, const xla::Layout *layout) const {
  return WhenReady(client_->BufferFromHostLiteral(value, memory(), layout));
}

PjrtBuffer Pjrt::PutArray(const xla::LiteralSlice &value, Semantics semantics,
                          const xla::Layout *layout) const {
  const xla::Shape &shape = value.shape();
  const auto strides = *xla::ShapeUtil::UnpackedByteStrides(shape);
  return WhenReady(client_->BufferFromHostBuffer(value.untyped_data(), shape.element_type(),
                                                 shape.dimensions(), strides, semantics, nullptr,
                                                 memory(), layout));
}

xla::Literal Get(const PjrtBuffer &buffer, const xla::Shape &shape) {
  xla::Literal literal = Dirty(shape);
  assert_ok(buffer->ToLiteral(&literal).Await());
  return literal;
}

DeviceAddress MemoryOf(const PjrtBuffer &buffer) {
  return DeviceAddress(
      assert_ok(buffer->AcquireExternalReference())->OpaqueDeviceMemoryDataPointer(),
      assert_ok(buffer->GetOnDeviceSizeInBytes()));
}

void AwaitQueued(const PjrtBuffer &buffer, se::Stream *stream) {
  auto hold = static_cast<xla::CommonPjRtBuffer &>(*buffer).GetBufferWithHold(
      xla::CommonPjRtBuffer::ScopedHold::kUsage);
  const xla::PjRtDeviceEventRef &definition = hold.buffer()->definition_events().front();
  definition.down_cast<xla::BufferSequencingEvent>()->WaitForEventOnStream(stream);
}

void WarmThePool() {
  ferry_device *device = assert_ok(rig.ferry->Device(rig.executor));
  assert_null(ferry_pinned_reserve(ferry_device_manager(device), 128 << 20));
}

ferry_pinned_stats PoolStats(TransferManager &manager) {
  ferry_pinned_stats stats = {};
  stats.struct_size = sizeof stats;
  assert_null(ferry_pinned_get_stats(ferry_device_manager(assert_ok(manager.Device(rig.executor))),
                                     &stats));
  return stats;
}

} // namespace ferry::test
