#include "raw_buffer.h"

#include <utility>

#include "../shapes.h"
#include "absl/strings/str_cat.h"
#include "upload.h"

namespace ferry::internal {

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

absl::StatusOr<ShapePtr> RawBuffer::ShapeOfRange(int64_t offset, int64_t bytes) {
  const auto size = static_cast<int64_t>(GetOnDeviceSizeInBytes());
  if (offset < 0 || bytes < 0 || bytes > size - offset) {
    return absl::InvalidArgumentError(absl::StrCat("a copy of ", bytes, " bytes at offset ", offset,
                                                   " does not fit a buffer of ", size, " bytes"));
  }
  return ShapeOfBytes(bytes);
}

absl::StatusOr<xla::PjRtDeviceEventRef>
RawBuffer::CopyRawHostToDeviceAndReturnEvent(const void *source, int64_t offset, int64_t bytes,
                                             xla::PjRtDeviceEventRefVector dependencies) {
  FERRY_ASSIGN_OR_RETURN(ShapePtr shape, ShapeOfRange(offset, bytes));
  FERRY_ASSIGN_OR_RETURN(LiteralViews view, LiteralViews::OfArray(source, xla::U8, {bytes}, {}));
  return Upload(BeginWrite(std::move(shape), offset, std::move(dependencies)),
                {std::move(view), /*is_lent=*/true, nullptr});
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
