// This file moves literals, sizes and index tables to and from device buffers.
#include "transfer_manager.h"

#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "literals.h"
#include "shapes.h"
#include "xla/shape_util.h"

namespace ferry {

using internal::BufferPtr;
using internal::Leaves;
using internal::LiteralViews;
using internal::ShapePtr;
using internal::Tables;
using internal::Take;

absl::Status TransferManager::TransferLiteralToDeviceAsync(se::Stream *stream,
                                                           const xla::LiteralSlice &literal,
                                                           const xla::ShapedBuffer &device_buffer,
                                                           const TransferMetadata * /*metadata*/) {
  const xla::Shape &device_shape = device_buffer.on_device_shape();
  FERRY_ASSIGN_OR_RETURN(const BorrowedStream borrowed, Borrow(stream));
  FERRY_RETURN_IF_ERROR(internal::CheckSameNesting(literal.shape(), device_shape));
  FERRY_ASSIGN_OR_RETURN(BufferPtr buffer,
                         Wrap(borrowed.device, device_buffer, device_shape, Tables::kInclude));
  FERRY_ASSIGN_OR_RETURN(LiteralViews views, LiteralViews::OfSource(literal, Leaves::kAll));
  // ferry checks this too, but on the host platform only when the stream gets there.
  if (const char *cause = views.FindMismatch(ferry_buffer_shape(buffer.get()))) {
    return internal::Mismatch(literal.shape(), device_shape, cause);
  }

  if (borrowed.stream != nullptr) {
    return Take(ferry_buffer_upload_async(buffer.get(), borrowed.stream, views.data(), views.size(),
                                          nullptr, nullptr, nullptr));
  }
  return stream->DoHostCallbackWithStatus([buffer = std::move(buffer), views = std::move(views)] {
    return Take(ferry_buffer_upload(buffer.get(), nullptr, views.data(), views.size()));
  });
}

absl::Status TransferManager::Download(se::Stream *stream, const xla::ShapedBuffer &device_buffer,
                                       xla::MutableLiteralBase &literal) {
  const xla::Shape &device_shape = device_buffer.on_device_shape();
  FERRY_RETURN_IF_ERROR(internal::CheckSameNesting(literal.shape(), device_shape));
  FERRY_ASSIGN_OR_RETURN(LiteralViews views, LiteralViews::OfDestination(literal, Leaves::kAll));
  FERRY_ASSIGN_OR_RETURN(const BorrowedStream borrowed, BorrowInOrder(stream));
  FERRY_ASSIGN_OR_RETURN(const BufferPtr buffer,
                         Wrap(borrowed.device, device_buffer, device_shape, Tables::kOmit));
  FERRY_RETURN_IF_ERROR(Take(ferry_buffer_download(buffer.get(), borrowed.stream, views.data(),
                                                   views.size(), views.live_sizes())));
  return views.StoreLiveSizes(literal);
}

// This holds what must outlive a call that returns early. Finish deletes it.
struct TransferManager::EarlyDownload {
  xla::MutableBorrowingLiteral literal;
  std::function<void(absl::Status)> done;
  LiteralViews views;

  static void Finish(EarlyDownload *download, const absl::Status &status) {
    const std::unique_ptr<EarlyDownload> self(download);
    self->done(status.ok() ? self->views.StoreLiveSizes(self->literal) : status);
  }
};

// If this succeeds, `download` is finished later. If it fails, the caller still has to finish it.
absl::Status TransferManager::StartDownload(se::Stream *stream,
                                            const xla::ShapedBuffer &device_buffer,
                                            EarlyDownload *download) {
  const xla::Shape &device_shape = device_buffer.on_device_shape();
  LiteralViews &views = download->views;
  FERRY_RETURN_IF_ERROR(internal::CheckSameNesting(download->literal.shape(), device_shape));
  FERRY_ASSIGN_OR_RETURN(views, LiteralViews::OfDestination(download->literal, Leaves::kAll));
  FERRY_ASSIGN_OR_RETURN(const BorrowedStream borrowed, Borrow(stream));
  FERRY_ASSIGN_OR_RETURN(BufferPtr buffer,
                         Wrap(borrowed.device, device_buffer, device_shape, Tables::kOmit));

  if (borrowed.stream != nullptr) {
    auto finish = [](void *context, const ferry_error *error) {
      EarlyDownload::Finish(static_cast<EarlyDownload *>(context), internal::StatusOf(error));
    };
    return Take(ferry_buffer_download_async(buffer.get(), borrowed.stream, views.data(),
                                            views.size(), views.live_sizes(), finish, download,
                                            nullptr));
  }
  return stream->DoHostCallback([buffer = std::move(buffer), &views, download]() mutable {
    const absl::Status status = Take(ferry_buffer_download(buffer.get(), nullptr, views.data(),
                                                           views.size(), views.live_sizes()));
    buffer.reset(); // `done` may lead to the manager's destruction.
    EarlyDownload::Finish(download, status);
  });
}

// Returning early is not the default because XLA's PJRT client frees the buffer once the stream has
// passed this call, and ferry reads the rest of a large or dynamic value on a stream of its own.
void TransferManager::TransferLiteralFromDevice(se::Stream *stream,
                                                const xla::ShapedBuffer &device_buffer,
                                                xla::MutableBorrowingLiteral literal,
                                                std::function<void(absl::Status)> done,
                                                const TransferMetadata *metadata) {
  if (dynamic_cast<const ReturnEarly *>(metadata) == nullptr) {
    done(Download(stream, device_buffer, literal));
    return;
  }
  auto *download = new EarlyDownload{literal, std::move(done), {}};
  if (const absl::Status status = StartDownload(stream, device_buffer, download); !status.ok()) {
    EarlyDownload::Finish(download, status);
  }
}

absl::Status TransferManager::ReadDynamicShapes(se::Stream *stream,
                                                const xla::ShapedBuffer *device_buffer,
                                                xla::Shape *device_shape) {
  if (device_buffer == nullptr || device_shape == nullptr) {
    return absl::InvalidArgumentError("reading dynamic shapes needs a buffer and a shape");
  }
  FERRY_RETURN_IF_ERROR(
      internal::CheckSameNesting(*device_shape, device_buffer->on_device_shape()));
  BorrowedStream borrowed = {};
  if (stream != nullptr) {
    FERRY_ASSIGN_OR_RETURN(borrowed, BorrowInOrder(stream));
  } else {
    FERRY_ASSIGN_OR_RETURN(borrowed.device, DeviceAt(device_buffer->physical_device_ordinal()));
  }
  FERRY_ASSIGN_OR_RETURN(const BufferPtr buffer,
                         Wrap(borrowed.device, *device_buffer, *device_shape, Tables::kOmit));
  FERRY_ASSIGN_OR_RETURN(
      const ShapePtr live,
      internal::Make<ShapePtr>(ferry_buffer_read_shape, buffer.get(), borrowed.stream));
  *device_shape = internal::ToXla(live.get());
  return absl::OkStatus();
}

absl::Status TransferManager::WriteSingleTupleIndexTable(se::Stream *stream,
                                                         absl::Span<const DeviceAddress> elements,
                                                         const xla::Shape &shape,
                                                         DeviceAddress *region) {
  if (region == nullptr) {
    return absl::InvalidArgumentError("the index table's region is null");
  }
  if (!shape.IsTuple() || shape.tuple_shapes().size() != elements.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat(shape.ToString(), " is not a tuple of ", elements.size(), " elements"));
  }
  FERRY_ASSIGN_OR_RETURN(const BorrowedStream borrowed, Borrow(stream));

  // Only the children's addresses matter, so an empty array stands for each, tuples included.
  FERRY_ASSIGN_OR_RETURN(const ShapePtr empty,
                         internal::ToFerry(xla::ShapeUtil::MakeShape(xla::U8, {0})));
  const std::vector<const ferry_shape *> children(elements.size(), empty.get());
  FERRY_ASSIGN_OR_RETURN(
      const ShapePtr tuple,
      internal::Make<ShapePtr>(ferry_shape_create_tuple, children.data(), children.size()));
  std::vector<ferry_region> leaves;
  leaves.reserve(elements.size());
  for (const DeviceAddress &element : elements) {
    leaves.push_back(internal::RegionOf(element));
  }
  const ferry_region table = internal::RegionOf(*region);
  const ferry_wrap_options options = {sizeof options, &table, 1, nullptr, nullptr};
  FERRY_ASSIGN_OR_RETURN(BufferPtr buffer,
                         internal::Make<BufferPtr>(ferry_buffer_wrap, borrowed.device, tuple.get(),
                                                   leaves.data(), leaves.size(), &options));

  auto write = [buffer = std::move(buffer), native = borrowed.stream] {
    return Take(ferry_buffer_write_tables(buffer.get(), native));
  };
  return borrowed.stream != nullptr ? write() : stream->DoHostCallbackWithStatus(std::move(write));
}

} // namespace ferry
