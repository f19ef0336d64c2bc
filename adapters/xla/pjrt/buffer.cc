#include "buffer.h"

#include <utility>

#include "../literals.h"
#include "../shapes.h"
#include "raw_buffer.h"
#include "xla/pjrt/host_callback.h"

namespace ferry::internal {
namespace {

// The sizes and the elements of a dynamic array come in one call.
absl::Status DownloadInto(const absl::StatusOr<xla::MutableLiteralBase *> &literal,
                          ferry_buffer *buffer, ferry_stream *stream) {
  FERRY_RETURN_IF_ERROR(literal.status());
  if (*literal == nullptr) {
    return absl::InvalidArgumentError("the literal to download into is null");
  }
  if (!(*literal)->shape().IsArray()) {
    return Mismatch((*literal)->shape(), ToXla(ferry_buffer_shape(buffer)), "it is not an array");
  }
  FERRY_ASSIGN_OR_RETURN(LiteralViews views, LiteralViews::OfDestination(**literal, Leaves::kAll));
  FERRY_RETURN_IF_ERROR(
      Take(ferry_buffer_download(buffer, stream, views.data(), views.size(), views.live_sizes())));
  return views.StoreLiveSizes(**literal);
}

} // namespace

// ferry always packs a sub-byte type, while PJRT packs it only if its layout has E(n).
ShapePtr CarriedShape(const xla::Shape &device_shape) {
  absl::StatusOr<ShapePtr> shape = ToFerry(device_shape);
  if (!device_shape.IsArray() || !shape.ok()) {
    return nullptr;
  }
  const int32_t bits = ferry_type_bits(ferry_shape_type(shape->get()));
  const bool is_packed = bits < 8;
  return ferry_shape_element_bits(shape->get()) == (is_packed ? bits : 0) ? *std::move(shape)
                                                                          : nullptr;
}

absl::StatusOr<Access> Buffer::BeginRead(ShapePtr shape, const char *caller) {
  std::optional<Access> access;
  auto begin = [&](const xla::PjRtRawBufferRef &raw, xla::PjRtDeviceEventRefVector definitions) {
    access.emplace(raw->down_cast<RawBuffer>()->BeginRead(std::move(shape), /*offset=*/0,
                                                          std::move(definitions)));
    return absl::StatusOr<xla::PjRtDeviceEventRef>(access->event());
  };
  FERRY_RETURN_IF_ERROR(AcquireScopedRawBuffer(begin, caller));
  return *std::move(access);
}

xla::Future<> Buffer::ToLiteral(xla::MutableLiteralBase *literal) {
  return LazyToLiteral([literal] { return LiteralFuture(literal); });
}

xla::Future<> Buffer::LazyToLiteral(absl::AnyInvocable<LiteralFuture() &&> generator) {
  ShapePtr shape = CarriedShape(on_device_shape());
  // XLA has the error for a client that cannot download from inside a host callback.
  if (shape == nullptr ||
      (!client()->allows_recursion() && xla::ThisThreadIsInsideHostCallback())) {
    return CommonPjRtBufferImpl::LazyToLiteral(std::move(generator));
  }
  absl::StatusOr<Access> begun = BeginRead(std::move(shape), "ToLiteral()");
  if (!begun.ok()) {
    return {begun.status()};
  }
  auto [promise, future] =
      client()->CreateLinkedUserPromise(memory_space(), "ferry::Buffer", "ToLiteral", "ToLiteral");

  Access::WhenReady(
      *std::move(begun), [generator = std::move(generator), done = std::move(promise),
                          runner = client()->async_work_runner()](Access access) mutable {
        auto download = [access = std::move(access), done = std::move(done)](
                            const absl::StatusOr<xla::MutableLiteralBase *> &literal) mutable {
          done.Set(std::move(access).Run([&](ferry_buffer *buffer, ferry_stream *stream) {
            return DownloadInto(literal, buffer, stream);
          }));
        };
        // A download blocks, so it must not run on the thread that supplies the literal.
        const LiteralFuture generated = std::move(generator)();
        if (generated.IsReady()) {
          download(generated.Await());
        } else {
          generated.OnReady(*runner, std::move(download));
        }
      });
  return std::move(future);
}

absl::StatusOr<xla::Shape> Buffer::logical_on_device_shape() {
  ShapePtr shape = on_device_shape().is_dynamic() ? CarriedShape(on_device_shape()) : nullptr;
  if (shape == nullptr) {
    return CommonPjRtBufferImpl::logical_on_device_shape();
  }
  FERRY_ASSIGN_OR_RETURN(Access access, BeginRead(std::move(shape), "logical_on_device_shape()"));
  access.BlockUntilReady();
  ferry_shape *live = nullptr;
  const absl::Status status =
      std::move(access).Run([&](ferry_buffer *buffer, ferry_stream *stream) {
        return Take(ferry_buffer_read_shape(buffer, stream, &live));
      });
  const ShapePtr owner(live);
  FERRY_RETURN_IF_ERROR(status);
  return ToXla(live);
}

} // namespace ferry::internal
