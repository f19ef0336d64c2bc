#include "rig.h"

#include <utility>

#include "standin_platform.h"
#include "xla/service/generic_transfer_manager.h"
#include "xla/stream_executor/cuda/cuda_platform_id.h"
#include "xla/stream_executor/host/host_platform_id.h"
#include "xla/stream_executor/platform_manager.h"
#include "xla/stream_executor/rocm/rocm_platform_id.h"

namespace ferry::test {

Rig rig;

// An explicit instantiation may name a private member, and its friend then hands that out.
auto *PrivateRegistry();
template <auto get_registry> struct RegistryAccess {
  friend auto *PrivateRegistry() {
    return get_registry();
  }
};
template struct RegistryAccess<&xla::TransferManager::GetPlatformTransferManagers>;

std::unique_ptr<xla::TransferManager> Unregister(XlaPlatformId id) {
  // A search would hash the key, and Abseil's hash depends on how each side was compiled.
  auto *registry = PrivateRegistry();
  for (auto entry = registry->begin(); entry != registry->end(); ++entry) {
    if (entry->first == id) {
      std::unique_ptr<xla::TransferManager> manager = std::move(entry->second.manager);
      registry->erase(entry);
      return manager;
    }
  }
  return nullptr;
}

namespace {

// A CPU build of XLA has no GPU manager. This is the class that moves that manager's literals.
class XlaGpuManager final : public xla::GenericTransferManager {
public:
  explicit XlaGpuManager(XlaPlatformId id) : GenericTransferManager(id, sizeof(void *)) {}
  bool PackSubbyteTypes() const override {
    return true;
  }
};

std::unique_ptr<se::Platform> standin_platform;

void OpenHost() {
  rig.xla_platform = assert_ok(se::PlatformManager::PlatformWithId(se::host::kHostPlatformId));
  assert_ok(xla::TransferManager::GetForPlatform(rig.xla_platform));
  rig.xla = Unregister(se::host::kHostPlatformId);
}

void OpenStandin() {
  const bool is_cuda = rig.standin->personality().vendor == STANDIN_CUDA;
  const XlaPlatformId id = is_cuda ? se::cuda::kCudaPlatformId : se::rocm::kROCmPlatformId;
  standin_platform = MakeStandinPlatform(rig.standin, id);
  rig.platform = is_cuda ? FERRY_PLATFORM_CUDA : FERRY_PLATFORM_ROCM;
  rig.xla_platform = standin_platform.get();
  rig.xla = std::make_unique<XlaGpuManager>(id);
}

} // namespace

void OpenRig() {
  rig.standin = standin_open();
  if (rig.standin != nullptr) {
    OpenStandin();
  } else {
    OpenHost();
  }
  assert_ok(RegisterTransferManager(rig.platform));
  rig.executor = assert_ok(rig.xla_platform->ExecutorForDevice(0));
  rig.ferry = assert_ok(TransferManager::Of(rig.executor));
  rig.stream = assert_ok(rig.executor->CreateStream());
  rig.allocator = std::make_unique<Allocator>(rig.executor);
}

void CloseRig() {
  rig.stream.reset();
  Unregister(rig.xla_platform->id());
  if (rig.standin != nullptr) {
    rig.standin->check_leaks();
  }
}

int CheckDriver(void ** /*state*/) {
  failure_context.clear();
  if (rig.standin == nullptr) {
    return 0;
  }
  rig.standin->check_restored();
  standin_violation first;
  const size_t count = rig.standin->take_violations(&first, 1);
  rig.standin->reset();
  if (count > 0) {
    print_error("%zu misuses of the driver, first: %s\n", count, first.message);
  }
  return count > 0;
}

std::unique_ptr<se::Stream> CreateStreamOnSecondDevice() {
  return assert_ok(assert_ok(rig.xla_platform->ExecutorForDevice(1))->CreateStream());
}

void Soil(const xla::ShapedBuffer &buffer) {
  for (const auto &[index, memory] : buffer.buffers()) {
    Poke(memory, 0, std::string(memory.size(), static_cast<char>(kDirt)));
  }
}

xla::ScopedShapedBuffer Allocate(const xla::Shape &device_shape) {
  xla::ScopedShapedBuffer buffer = assert_ok(rig.ferry->AllocateScopedShapedBuffer(
      device_shape, rig.allocator.get(), 0, [](const xla::Shape &shape) { return shape; }));
  Soil(buffer);
  return buffer;
}

xla::ScopedShapedBuffer Upload(const xla::LiteralSlice &literal) {
  xla::ScopedShapedBuffer buffer = Allocate(rig.ferry->HostShapeToDeviceShape(literal.shape()));
  assert_ok(rig.ferry->TransferLiteralToDevice(rig.stream.get(), literal, buffer));
  return buffer;
}

xla::Literal Download(const xla::ShapedBuffer &buffer) {
  return assert_ok(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer));
}

std::vector<FeedArray> ArraysOf(const xla::ShapedBuffer &buffer) {
  std::vector<FeedArray> arrays;
  for (const auto &[index, memory] : buffer.buffers()) {
    const xla::Shape &node = xla::ShapeUtil::GetSubshape(buffer.on_device_shape(), index);
    if (node.IsArray()) {
      arrays.push_back({&node, memory});
    }
  }
  return arrays;
}

std::string Peek(const DeviceAddress &memory) {
  std::string bytes(memory.size(), '\0');
  assert_ok(rig.stream->Memcpy(bytes.data(), memory, bytes.size()));
  assert_ok(rig.stream->BlockHostUntilDone());
  return bytes;
}

void Poke(DeviceAddress memory, size_t offset, const std::string &bytes) {
  DeviceAddress part = memory.GetByteSlice(offset, bytes.size());
  assert_ok(rig.stream->Memcpy(&part, bytes.data(), bytes.size()));
  assert_ok(rig.stream->BlockHostUntilDone());
}

std::string TableOf(absl::Span<const DeviceAddress> children) {
  std::string table;
  for (const DeviceAddress &child : children) {
    const void *address = child.opaque();
    table.append(reinterpret_cast<const char *>(&address), sizeof address);
  }
  return table;
}

Stall::Stall() {
  if (rig.standin != nullptr) {
    rig.standin->stall(rig.stream->platform_specific_handle().stream);
  } else {
    assert_ok(rig.stream->DoHostCallback([resumed = resumed_] { resumed->WaitForNotification(); }));
  }
}

void Stall::Resume() {
  if (rig.standin != nullptr) {
    rig.standin->resume(rig.stream->platform_specific_handle().stream);
  } else {
    resumed_->Notify();
  }
}

EarlyDownload::EarlyDownload(const xla::ShapedBuffer &buffer, xla::Literal *literal) {
  const TransferManager::ReturnEarly return_early;
  auto finish = [this](absl::Status status) {
    status_ = std::move(status);
    done_.Notify();
  };
  rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer, literal, finish, &return_early);
}

} // namespace ferry::test
