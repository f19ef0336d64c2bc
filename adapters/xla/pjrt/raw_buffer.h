// This class is XLA's raw buffer, with its copies to and from the host on ferry's pipeline.
#ifndef FERRY_ADAPTERS_XLA_PJRT_RAW_BUFFER_H
#define FERRY_ADAPTERS_XLA_PJRT_RAW_BUFFER_H

#include <cstdint>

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

  Access BeginRead(ShapePtr shape, int64_t offset, xla::PjRtDeviceEventRefVector dependencies);
  Access BeginWrite(ShapePtr shape, int64_t offset, xla::PjRtDeviceEventRefVector dependencies);

private:
  absl::StatusOr<ShapePtr> ShapeOfRange(int64_t offset, int64_t bytes);

  xla::PjRtStreamExecutorRawClient *const raw_client_;
  TransferManager *const manager_;
};

} // namespace ferry::internal

#endif
