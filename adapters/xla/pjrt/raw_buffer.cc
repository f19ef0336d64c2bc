#include "raw_buffer.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace ferry::internal {
namespace {

// An upload up to this size is queued sooner than another thread could be woken to do it.
constexpr int64_t kMostBytesOnCaller = 64 << 10;

int64_t DeviceBytes(const ShapePtr &array) {
  return ferry_shape_device_bytes(array.get(), sizeof(void *));
}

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

} // namespace

RawBuffer::RawBuffer(xla::PjRtStreamExecutorRawClient *client, TransferManager *manager,
                     const xla::PjRtStreamExecutorRawBuffer &plain)
    : PjRtStreamExecutorRawBuffer(client, plain.memory_space(), plain.local_device(),
                                  plain.device_buffer(), plain.GetOnDeviceSizeInBytes()),
      raw_client_(client), manager_(manager) {}

Access RawBuffer::BeginRead(ShapePtr shape, int64_t offset,
                            xla::PjRtDeviceEventRefVector dependencies) {
  return Access(raw_client_, manager_, this, local_device()->GetDeviceToHostStream(),
                std::move(shape), offset, std::move(dependencies));
}

Access RawBuffer::BeginWrite(ShapePtr shape, int64_t offset,
                             xla::PjRtDeviceEventRefVector dependencies) {
  return Access(raw_client_, manager_, this, local_device()->host_to_device_stream(),
                std::move(shape), offset, std::move(dependencies));
}

absl::StatusOr<xla::PjRtDeviceEventRef>
RawBuffer::Upload(ShapePtr shape, int64_t offset, LiteralViews source,
                  xla::PjRtDeviceEventRefVector dependencies,
                  absl::AnyInvocable<void() &&> on_done) {
  const bool has_memory = device_buffer().IsConcrete();
  if (has_memory) {
    // XLA records the event that frees the memory for use when it is first asked for. Asking later
    // would make the upload wait for programs that are queued in the meantime.
    FERRY_RETURN_IF_ERROR(device_buffer()
                              ->GetDefinitionEvent(raw_client_->async_work_runner(),
                                                   /*nullptr_if_past=*/true)
                              .status());
  }
  const bool runs_here =
      has_memory && dependencies.empty() && DeviceBytes(shape) <= kMostBytesOnCaller;
  Access begun = BeginWrite(std::move(shape), offset, std::move(dependencies));
  xla::PjRtDeviceEventRef event = begun.event();
  if (on_done) {
    event.AndThen(std::move(on_done));
  }

  auto upload = [source = std::move(source)](Access access) {
    auto queue = [&](ferry_buffer *buffer, ferry_stream *stream) {
      return Take(stream == nullptr
                      ? ferry_buffer_upload(buffer, nullptr, source.data(), source.size())
                      : ferry_buffer_upload_async(buffer, stream, source.data(), source.size(),
                                                  nullptr, nullptr, nullptr));
    };
    std::move(access).Run(queue).IgnoreError(); // The event has it.
  };
  if (runs_here) {
    upload(std::move(begun));
  } else {
    Access::WhenReady(std::move(begun), std::move(upload));
  }
  return event;
}

absl::StatusOr<xla::PjRtDeviceEventRef> RawBuffer::UploadSnapshot(ShapePtr shape,
                                                                  const LiteralViews &source) {
  if (manager_->CanBufferBeAccessedNow(local_device()->executor(), DeviceAddress()) &&
      local_device()->allocation_model() == xla::LocalDeviceState::kSynchronous &&
      device_buffer().IsConcrete()) {
    Access access = BeginWrite(std::move(shape), /*offset=*/0, {});
    xla::PjRtDeviceEventRef event = access.event();
    FERRY_RETURN_IF_ERROR(std::move(access).Run([&](ferry_buffer *buffer, ferry_stream *stream) {
      return Take(ferry_buffer_upload(buffer, stream, source.data(), source.size()));
    }));
    return event;
  }

  // A GPU's memory may still be in use by a program, so the value waits for it in pinned memory.
  const int64_t bytes = DeviceBytes(shape);
  FERRY_ASSIGN_OR_RETURN(ferry_device *const device, manager_->Device(local_device()->executor()));
  FERRY_ASSIGN_OR_RETURN(BlockPtr block, Make<BlockPtr>(ferry_pinned_acquire_near, device, bytes));
  void *image = ferry_block_data(block.get());
  FERRY_RETURN_IF_ERROR(Encode(shape.get(), source, {image, static_cast<size_t>(bytes), nullptr}));
  return UploadBytes(image, /*offset=*/0, bytes, {}, [block = std::move(block)] {});
}

absl::StatusOr<ShapePtr> RawBuffer::ShapeOfRange(int64_t offset, int64_t bytes) {
  const auto size = static_cast<int64_t>(GetOnDeviceSizeInBytes());
  if (offset < 0 || bytes < 0 || bytes > size - offset) {
    return absl::InvalidArgumentError(absl::StrCat("a copy of ", bytes, " bytes at offset ", offset,
                                                   " does not fit a buffer of ", size, " bytes"));
  }
  return Make<ShapePtr>(ferry_shape_create_array, FERRY_TYPE_U8, 1, &bytes, nullptr);
}

absl::StatusOr<xla::PjRtDeviceEventRef>
RawBuffer::UploadBytes(const void *source, int64_t offset, int64_t bytes,
                       xla::PjRtDeviceEventRefVector dependencies,
                       absl::AnyInvocable<void() &&> on_done) {
  FERRY_ASSIGN_OR_RETURN(ShapePtr shape, ShapeOfRange(offset, bytes));
  FERRY_ASSIGN_OR_RETURN(LiteralViews view, LiteralViews::OfArray(source, xla::U8, {bytes}, {}));
  return Upload(std::move(shape), offset, std::move(view), std::move(dependencies),
                std::move(on_done));
}

absl::StatusOr<xla::PjRtDeviceEventRef>
RawBuffer::CopyRawHostToDeviceAndReturnEvent(const void *source, int64_t offset, int64_t bytes,
                                             xla::PjRtDeviceEventRefVector dependencies) {
  return UploadBytes(source, offset, bytes, std::move(dependencies), nullptr);
}

absl::StatusOr<xla::PjRtDeviceEventRef>
RawBuffer::CopyRawDeviceToHostAndReturnEvent(void *destination, int64_t offset, int64_t bytes,
                                             xla::PjRtDeviceEventRefVector dependencies) {
  FERRY_ASSIGN_OR_RETURN(ShapePtr shape, ShapeOfRange(offset, bytes));
  Access begun = BeginRead(std::move(shape), offset, std::move(dependencies));
  xla::PjRtDeviceEventRef event = begun.event();
  Access::WhenReady(std::move(begun), [destination, bytes](Access access) {
    const ferry_view view = {destination, FERRY_TYPE_U8, 1, &bytes, nullptr};
    auto download = [&](ferry_buffer *buffer, ferry_stream *stream) {
      return Take(ferry_buffer_download(buffer, stream, &view, 1, nullptr));
    };
    std::move(access).Run(download).IgnoreError(); // The event has it.
  });
  return event;
}

absl::StatusOr<xla::PjRtRawBufferRef> RawBuffer::Slice(int64_t offset, int64_t bytes) {
  FERRY_ASSIGN_OR_RETURN(const xla::PjRtRawBufferRef slice,
                         PjRtStreamExecutorRawBuffer::Slice(offset, bytes));
  return tsl::MakeRef<RawBuffer>(raw_client_, manager_,
                                 *slice->down_cast<PjRtStreamExecutorRawBuffer>());
}

} // namespace ferry::internal
