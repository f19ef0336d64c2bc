// This class is XLA's raw buffer, with its copies to and from the host on ferry's pipeline.
#ifndef FERRY_ADAPTERS_XLA_PJRT_RAW_BUFFER_H
#define FERRY_ADAPTERS_XLA_PJRT_RAW_BUFFER_H

#include <cstdint>

#include "../literals.h"
#include "access.h"
#include "xla/pjrt/se/se_raw_buffer.h"

namespace ferry::internal {

class RawBuffer final : public xla::PjRtStreamExecutorRawBuffer {
public:
  // Shares the memory of `plain`.
  RawBuffer(xla::PjRtStreamExecutorRawClient *client, TransferManager *manager,
            const xla::PjRtStreamExecutorRawBuffer &plain);

  absl::StatusOr<xla::PjRtDeviceEventRef>
  CopyRawHostToDeviceAndReturnEvent(const void *source, int64_t offset, int64_t bytes,
                                    xla::PjRtDeviceEventRefVector dependencies) override;
  absl::StatusOr<xla::PjRtDeviceEventRef>
  CopyRawDeviceToHostAndReturnEvent(void *destination, int64_t offset, int64_t bytes,
                                    xla::PjRtDeviceEventRefVector dependencies) override;
  absl::StatusOr<xla::PjRtRawBufferRef> Slice(int64_t offset, int64_t bytes) override;

  // The source's elements are lent until the event fires, when `on_done` runs if it is not null.
  absl::StatusOr<xla::PjRtDeviceEventRef> Upload(ShapePtr shape, int64_t offset,
                                                 LiteralViews source,
                                                 xla::PjRtDeviceEventRefVector dependencies,
                                                 absl::AnyInvocable<void() &&> on_done);
  // Has read the source by the time it returns, and never waits for a program.
  absl::StatusOr<xla::PjRtDeviceEventRef> UploadSnapshot(ShapePtr shape,
                                                         const LiteralViews &source);

  Access BeginRead(ShapePtr shape, int64_t offset, xla::PjRtDeviceEventRefVector dependencies);

private:
  Access BeginWrite(ShapePtr shape, int64_t offset, xla::PjRtDeviceEventRefVector dependencies);
  absl::StatusOr<ShapePtr> ShapeOfRange(int64_t offset, int64_t bytes);
  absl::StatusOr<xla::PjRtDeviceEventRef> UploadBytes(const void *source, int64_t offset,
                                                      int64_t bytes,
                                                      xla::PjRtDeviceEventRefVector dependencies,
                                                      absl::AnyInvocable<void() &&> on_done);

  xla::PjRtStreamExecutorRawClient *const raw_client_;
  TransferManager *const manager_;
};

} // namespace ferry::internal

#endif
