#include "upload.h"

#include <algorithm>
#include <utility>

#include "../shapes.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace ferry::internal {
namespace {

// An upload up to this size is done sooner than another thread could be woken to do it.
constexpr int64_t kMostBytesOnCaller = 64 << 10;

// Writes the device's form of `source` to host memory, as an upload to the host platform does.
absl::Status Encode(const ferry_shape *shape, const LiteralViews &source,
                    const ferry_region &image) {
  ferry_manager *manager = nullptr;
  ferry_device *host = nullptr;
  FERRY_RETURN_IF_ERROR(Take(ferry_manager_get(FERRY_PLATFORM_HOST, &manager)));
  FERRY_RETURN_IF_ERROR(Take(ferry_manager_device(manager, 0, &host)));
  FERRY_ASSIGN_OR_RETURN(const BufferPtr buffer,
                         Make<BufferPtr>(ferry_buffer_wrap, host, shape, &image, 1, nullptr));
  return Take(ferry_buffer_upload(buffer.get(), nullptr, source.data(), source.size()));
}

// Returns how many bytes a view has if they are laid out as on the device, and otherwise 0.
int64_t BytesInDeviceForm(const ferry_view &view, const ferry_shape *device_shape) {
  int64_t bytes = ferry_type_bits(ferry_shape_type(device_shape)) / 8;
  for (int32_t i = 0; i < view.rank; i++) {
    const int64_t axis = ferry_shape_minor_to_major(device_shape)[i];
    if (view.byte_strides != nullptr ? view.byte_strides[axis] != bytes
                                     : axis != view.rank - 1 - i) {
      return 0;
    }
    bytes *= view.dims[axis];
  }
  return bytes;
}

absl::Status QueueSnapshot(ferry_buffer *buffer, ferry_stream *stream, const LiteralViews &source) {
  ferry_device *device = ferry_buffer_device(buffer);
  const ferry_shape *shape = ferry_buffer_shape(buffer);
  const int64_t bytes = ferry_shape_device_bytes(shape, sizeof(void *));
  // Released while it is lent to the copy, the block returns to the pool when that has ended.
  FERRY_ASSIGN_OR_RETURN(const BlockPtr block,
                         Make<BlockPtr>(ferry_pinned_acquire_near, device, bytes));
  const ferry_view image = {ferry_block_data(block.get()), FERRY_TYPE_U8, 1, &bytes, nullptr};
  FERRY_RETURN_IF_ERROR(Encode(shape, source, {image.data, static_cast<size_t>(bytes), nullptr}));

  FERRY_ASSIGN_OR_RETURN(const ShapePtr flat, ShapeOfBytes(bytes));
  FERRY_ASSIGN_OR_RETURN(const BufferPtr destination,
                         Make<BufferPtr>(ferry_buffer_wrap, device, flat.get(),
                                         ferry_buffer_leaves(buffer), 1, nullptr));
  return Take(
      ferry_buffer_upload_async(destination.get(), stream, &image, 1, nullptr, nullptr, nullptr));
}

// ferry checks this too, but XLA can launch a program on an upload that fails after its call.
absl::Status CheckSource(const LiteralViews &source, const ferry_shape *shape) {
  const ferry_view &view = *source.data();
  const char *cause = source.FindMismatch(shape);
  if (cause == nullptr && view.data == nullptr &&
      std::count(view.dims, view.dims + view.rank, 0) == 0) {
    cause = "its data is null";
  }
  return cause == nullptr ? absl::OkStatus()
                          : absl::InvalidArgumentError(
                                absl::StrCat("the host's array does not match the device buffer's ",
                                             ToXla(shape).ToString(), ": ", cause));
}

void RunUpload(Access access, Source source) {
  const LiteralViews &views = source.views;
  const int64_t dense_bytes = source.is_lent ? BytesInDeviceForm(*views.data(), access.shape()) : 0;
  const bool is_in_place =
      dense_bytes > 0 && access.client().IsHostMemoryPinned(views.data()->data, dense_bytes);
  absl::Cleanup give_back = [on_done = std::move(source.on_done)]() mutable {
    if (on_done) {
      std::move(on_done)();
    }
  };

  auto copy = [&](ferry_buffer *buffer, ferry_stream *stream) -> absl::Status {
    if (is_in_place && stream != nullptr) {
      return Take(ferry_buffer_upload_async(buffer, stream, views.data(), views.size(), nullptr,
                                            nullptr, nullptr));
    }
    FERRY_ASSIGN_OR_RETURN(const bool is_free, access.MemoryIsFree());
    return is_free || stream == nullptr
               ? Take(ferry_buffer_upload(buffer, nullptr, views.data(), views.size()))
               : QueueSnapshot(buffer, stream, views);
  };
  const absl::Status status = access.Call(copy);
  if (is_in_place && status.ok()) {
    auto at_end = [give_back = std::move(give_back)]() mutable { std::move(give_back).Invoke(); };
    std::move(access).Finish(status, std::move(at_end)).IgnoreError(); // The event has it.
  } else {
    std::move(give_back).Invoke();
    std::move(access).Finish(status).IgnoreError();
  }
}

} // namespace

absl::StatusOr<xla::PjRtDeviceEventRef> Upload(Access access, Source source) {
  absl::Status status = CheckSource(source.views, access.shape());
  if (status.ok() && access.has_memory()) {
    // XLA records the event that frees the memory when it is first asked for. Asking later would
    // make the upload wait for programs that are queued in the meantime.
    status = access.MemoryIsFree().status();
  }
  if (!status.ok()) {
    return std::move(access).Finish(status);
  }

  xla::PjRtDeviceEventRef event = access.event();
  const bool is_small =
      ferry_shape_device_bytes(access.shape(), sizeof(void *)) <= kMostBytesOnCaller;
  if (!source.is_lent || (is_small && !access.has_dependencies())) {
    access.BlockUntilReady();
    RunUpload(std::move(access), std::move(source));
  } else {
    Access::WhenReady(std::move(access), [source = std::move(source)](Access ready) mutable {
      RunUpload(std::move(ready), std::move(source));
    });
  }
  return event;
}

} // namespace ferry::internal
