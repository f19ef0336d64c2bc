// XLA's transfers on the host platform, by its transfer manager and by its PJRT client.
#include <cstdlib>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "adapters/xla/pjrt/client.h"
#include "calls.h"
#include "xla/hlo/parser/hlo_parser.h"
#include "xla/layout_util.h"
#include "xla/stream_executor/host/host_platform_id.h"
#include "xla/stream_executor/integrations/tf_allocator_adapter.h"
#include "xla/stream_executor/platform_manager.h"
#include "xla/tsl/framework/bfc_allocator.h"
#include "xla_backend/pjrt/assemble.h"

// NOLINTBEGIN(misc-non-private-member-variables-in-classes): the literals are the C caller's.
struct xla_peer_transfer {
  virtual ~xla_peer_transfer() = default;
  virtual absl::Status Open(ferry::se::StreamExecutor *executor, const xla::Shape &shape) = 0;
  virtual absl::Status Upload() = 0;
  virtual absl::Status Download() = 0;
  virtual absl::StatusOr<xla::Shape> ReadShape() = 0;

  xla::Literal source;
  xla::Literal destination;
  std::vector<xla::ShapeIndex> leaves;
};
// NOLINTEND(misc-non-private-member-variables-in-classes)

namespace ferry::peers {
namespace {

class ManagerTransfer final : public xla_peer_transfer {
public:
  absl::Status Open(se::StreamExecutor *executor, const xla::Shape &shape) override {
    if (!shape.is_static()) {
      return absl::InvalidArgumentError("the shape " + shape.ToString() + " is not static");
    }
    FERRY_ASSIGN_OR_RETURN(manager_, xla::TransferManager::GetForPlatform(executor->GetPlatform()));
    FERRY_ASSIGN_OR_RETURN(stream_, executor->CreateStream());
    FERRY_ASSIGN_OR_RETURN(
        buffer_, manager_->AllocateScopedShapedBuffer(shape, &allocator_.emplace(executor), 0));
    borrowed_destination_.emplace(&destination);
    return absl::OkStatus();
  }
  absl::Status Upload() override {
    return manager_->TransferLiteralToDevice(stream_.get(), source, *buffer_);
  }
  absl::Status Download() override {
    return manager_->TransferLiteralFromDevice(stream_.get(), *buffer_, *borrowed_destination_);
  }
  absl::StatusOr<xla::Shape> ReadShape() override {
    return buffer_->on_device_shape();
  }

private:
  xla::TransferManager *manager_ = nullptr;
  std::unique_ptr<se::Stream> stream_;
  std::optional<se::StreamExecutorAddressAllocator> allocator_;
  std::optional<xla::ScopedShapedBuffer> buffer_;
  // Made once, so that no transfer is charged for building it.
  std::optional<xla::MutableBorrowingLiteral> borrowed_destination_;
};

class PageAllocator final : public tsl::SubAllocator {
public:
  PageAllocator() : SubAllocator({}, {}) {}

  void *Alloc(size_t /*alignment*/, size_t bytes, size_t *out_bytes) override {
    *out_bytes = bytes;
    return std::aligned_alloc(4096, bytes);
  }
  void Free(void *memory, size_t /*bytes*/) override {
    std::free(memory);
  }
  bool SupportsCoalescing() const override {
    return false;
  }
};

std::unique_ptr<tsl::Allocator> MakeCache() {
  return std::make_unique<tsl::BFCAllocator>(std::make_unique<PageAllocator>(), size_t{4} << 30,
                                             "cache", tsl::BFCAllocator::Options());
}

// XLA's side is at its best here: it does not stage what it can copy in place, and its device and
// staging memory come from caching allocators, as on a GPU, so that no run pays for new pages.
class ClientTransfer final : public xla_peer_transfer {
public:
  explicit ClientTransfer(bool uses_ferry) : uses_ferry_(uses_ferry) {}

  absl::Status Open(se::StreamExecutor *executor, const xla::Shape &shape) override {
    if (!shape.IsArray()) {
      return absl::InvalidArgumentError("the shape " + shape.ToString() + " is not an array's");
    }
    layout_ = shape.layout();
    auto device =
        std::make_unique<se::TfAllocatorAdapter>(device_cache_.get(), executor->GetPlatform());
    if (uses_ferry_) {
      client_ = test::AssembleOnHost<PjRtClient, RawClient<>>(
          {executor}, std::move(device), std::make_unique<HostMemoryAllocator>(&manager_), false);
    } else {
      client_ =
          test::AssembleOnHost<xla::PjRtStreamExecutorClient, xla::PjRtStreamExecutorRawClient>(
              {executor}, std::move(device),
              std::make_unique<xla::BasicHostMemoryAllocator>(MakeCache()), false);
    }
    return Upload();
  }
  absl::Status Upload() override {
    buffer_.reset();
    FERRY_ASSIGN_OR_RETURN(buffer_, client_->BufferFromHostLiteral(
                                        source, client_->memory_spaces().front(), &layout_));
    return buffer_->GetReadyFuture().Await();
  }
  absl::Status Download() override {
    return buffer_->ToLiteral(&destination).Await();
  }
  absl::StatusOr<xla::Shape> ReadShape() override {
    return buffer_->logical_on_device_shape();
  }

private:
  const bool uses_ferry_;
  TransferManager manager_{FERRY_PLATFORM_HOST};
  xla::Layout layout_;
  std::unique_ptr<tsl::Allocator> device_cache_ = MakeCache();
  test::AnyClient client_;
  std::unique_ptr<xla::PjRtBuffer> buffer_;
};

absl::Status Prepare(xla_peer_transfer &transfer, const char *text) {
  FERRY_ASSIGN_OR_RETURN(const xla::Shape shape, xla::ParseShape(text));
  const xla::Shape host_shape = xla::LayoutUtil::GetWithDefaultLayout(shape);
  transfer.source = xla::Literal::CreateFromShape(host_shape);
  transfer.destination = xla::Literal::CreateFromShape(xla::ShapeUtil::MakeStaticShape(host_shape));
  for (const auto &leaf : xla::ShapeUtil::GetLeafShapes(host_shape)) {
    transfer.leaves.push_back(leaf.index);
    for (int axis = 0; axis < static_cast<int>(leaf.shape.dimensions().size()); axis++) {
      if (leaf.shape.is_dynamic_dimension(axis)) {
        transfer.source.SetDynamicSize(axis, leaf.index,
                                       static_cast<int32_t>(leaf.shape.dimensions(axis)));
      }
    }
  }
  FERRY_ASSIGN_OR_RETURN(se::Platform *const platform,
                         se::PlatformManager::PlatformWithId(se::host::kHostPlatformId));
  FERRY_ASSIGN_OR_RETURN(se::StreamExecutor *const executor, platform->ExecutorForDevice(0));
  return transfer.Open(executor, shape);
}

void *LeafOf(xla::Literal &literal, const xla::ShapeIndex &index, size_t *out_bytes) {
  *out_bytes = literal.size_bytes(index);
  return literal.untyped_data(index);
}

} // namespace

const char *CreateTransfer(xla_peer_route route, const char *shape,
                           xla_peer_transfer **out_transfer) {
  std::unique_ptr<xla_peer_transfer> transfer;
  if (route == XLA_PEER_MANAGER) {
    transfer = std::make_unique<ManagerTransfer>();
  } else {
    transfer = std::make_unique<ClientTransfer>(route == XLA_PEER_CLIENT_ON_FERRY);
  }
  if (const char *message = MessageOf(Prepare(*transfer, shape))) {
    return message;
  }
  *out_transfer = transfer.release();
  return nullptr;
}

void *Source(xla_peer_transfer *transfer, size_t leaf, size_t *out_bytes) {
  return LeafOf(transfer->source, transfer->leaves.at(leaf), out_bytes);
}

void *Destination(xla_peer_transfer *transfer, size_t leaf, size_t *out_bytes) {
  return LeafOf(transfer->destination, transfer->leaves.at(leaf), out_bytes);
}

const char *Upload(xla_peer_transfer *transfer) {
  return MessageOf(transfer->Upload());
}

const char *Download(xla_peer_transfer *transfer) {
  return MessageOf(transfer->Download());
}

const char *CountElements(xla_peer_transfer *transfer, int64_t *out_count) {
  const absl::StatusOr<xla::Shape> shape = transfer->ReadShape();
  *out_count = shape.ok() ? xla::ShapeUtil::ElementsInRecursive(*shape) : 0;
  return MessageOf(shape.status());
}

void DestroyTransfer(xla_peer_transfer *transfer) {
  delete transfer;
}

} // namespace ferry::peers
