#include "client.h"

#include <vector>

#include "../shapes.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "buffer.h"
#include "raw_buffer.h"
#include "upload.h"
#include "xla/layout.h"

namespace ferry {
namespace internal {

TransferManager *ManagerOf(const xla::PjRtStreamExecutorRawClient &client) {
  const auto *allocator = dynamic_cast<HostMemoryAllocator *>(client.GetHostMemoryAllocator());
  return allocator != nullptr ? allocator->manager() : nullptr;
}

xla::PjRtRawBufferRef WithFerrysCopies(xla::PjRtStreamExecutorRawClient &client,
                                       xla::PjRtRawBufferRef buffer) {
  TransferManager *manager = ManagerOf(client);
  const auto *plain = buffer->down_cast<xla::PjRtStreamExecutorRawBuffer>();
  if (manager == nullptr || plain == nullptr ||
      xla::PjRtStreamExecutorRawClient::IsOnCpu(plain->memory_space())) {
    return buffer;
  }
  return tsl::MakeRef<RawBuffer>(&client, manager, *plain);
}

absl::Status AllocateInHostSpace(xla::PjRtStreamExecutorRawClient &client,
                                 xla::PjRtRawBufferInterface &buffer, bool retry_on_oom) {
  const auto &plain = *buffer.down_cast<xla::PjRtStreamExecutorRawBuffer>();
  FERRY_ASSIGN_OR_RETURN(
      auto memory, client.allocator()->Allocate(plain.local_device()->local_device_id().value(),
                                                plain.GetOnDeviceSizeInBytes(), retry_on_oom,
                                                xla::Layout::kHostMemorySpace));
  xla::RawSEDeviceMemory::ConstructDelayed(plain.device_buffer(), memory.Release(),
                                           plain.local_device(), client.allocator());
  return absl::OkStatus();
}

} // namespace internal

namespace {

using internal::LiteralViews;
using internal::RawBuffer;
using internal::ShapePtr;

absl::StatusOr<xla::PjRtDeviceEventRef> UploadArray(RawBuffer &buffer, ShapePtr shape,
                                                    LiteralViews source,
                                                    PjRtClient::HostBufferSemantics semantics,
                                                    absl::AnyInvocable<void() &&> on_done) {
  const bool is_lent = semantics != PjRtClient::HostBufferSemantics::kImmutableOnlyDuringCall;
  return internal::Upload(buffer.BeginWrite(std::move(shape), /*offset=*/0, {}),
                          {std::move(source), is_lent, std::move(on_done)});
}

} // namespace

absl::Status CheckUsesFerry(const xla::PjRtClient &client) {
  const auto *common = dynamic_cast<const xla::CommonPjRtClient *>(&client);
  const xla::PjRtRawClient *raw_client = common != nullptr ? common->raw_client() : nullptr;
  std::vector<absl::string_view> missing;
  if (dynamic_cast<HostMemoryAllocator *>(client.GetHostMemoryAllocator()) == nullptr) {
    missing.emplace_back("ferry::HostMemoryAllocator");
  }
  if (dynamic_cast<const internal::AnyRawClient *>(raw_client) == nullptr) {
    missing.emplace_back("ferry::RawClient");
  }
  if (dynamic_cast<const PjRtClient *>(&client) == nullptr) {
    missing.emplace_back("ferry::PjRtClient");
  }
  return missing.empty() ? absl::OkStatus()
                         : absl::FailedPreconditionError(absl::StrCat(
                               "the client was made without ", absl::StrJoin(missing, " or ")));
}

absl::StatusOr<xla::PjRtDeviceEventRef> PjRtClient::LinearizeInto(const xla::LiteralSlice &literal,
                                                                  const xla::Shape &device_shape,
                                                                  HostBufferSemantics semantics,
                                                                  xla::PjRtRawBufferRef buffer) {
  auto *ours = buffer->down_cast<RawBuffer>();
  ShapePtr shape = ours != nullptr ? internal::CarriedShape(device_shape) : nullptr;
  if (shape == nullptr) {
    return PjRtStreamExecutorClient::LinearizeInto(literal, device_shape, semantics,
                                                   std::move(buffer));
  }
  FERRY_RETURN_IF_ERROR(internal::CheckSameNesting(literal.shape(), device_shape));
  FERRY_ASSIGN_OR_RETURN(LiteralViews source,
                         LiteralViews::OfSource(literal, internal::Leaves::kAll));
  return UploadArray(*ours, std::move(shape), std::move(source), semantics, nullptr);
}

absl::StatusOr<xla::PjRtDeviceEventRef> PjRtClient::LinearizeHostBufferInto(
    const void *data, xla::PrimitiveType type, absl::Span<const int64_t> dims,
    std::optional<absl::Span<const int64_t>> byte_strides, HostBufferSemantics semantics,
    absl::AnyInvocable<void() &&> on_done, const xla::Shape &device_shape,
    xla::PjRtRawBufferRef buffer) {
  auto *ours = buffer->down_cast<RawBuffer>();
  ShapePtr shape = ours != nullptr ? internal::CarriedShape(device_shape) : nullptr;
  if (shape == nullptr) {
    return PjRtStreamExecutorClient::LinearizeHostBufferInto(data, type, dims, byte_strides,
                                                             semantics, std::move(on_done),
                                                             device_shape, std::move(buffer));
  }
  FERRY_ASSIGN_OR_RETURN(
      LiteralViews source,
      LiteralViews::OfArray(data, type, dims, byte_strides.value_or(absl::Span<const int64_t>())));
  return UploadArray(*ours, std::move(shape), std::move(source), semantics, std::move(on_done));
}

absl::StatusOr<std::unique_ptr<xla::PjRtBuffer>>
PjRtClient::DefineBuffer(std::shared_ptr<const xla::Shape> device_shape,
                         xla::PjRtMemorySpace *space, xla::PjRtRawBufferRef buffer,
                         absl::InlinedVector<xla::PjRtDeviceEventRef, 2> definitions) {
  // XLA has the errors for a tuple and for the wrong memory space.
  if (!device_shape->IsArray() || !buffer || buffer->down_cast<RawBuffer>() == nullptr ||
      buffer->memory_space() != space) {
    return PjRtStreamExecutorClient::DefineBuffer(std::move(device_shape), space, std::move(buffer),
                                                  std::move(definitions));
  }
  auto tracked = std::make_unique<xla::AbstractTrackedDeviceBuffer>(
      std::move(buffer), std::move(definitions), use_stream_based_compaction());
  return std::make_unique<internal::Buffer>(std::move(device_shape), std::move(tracked), space);
}

} // namespace ferry
