// This class makes ferry an XLA back end's transfer manager. docs/xla-backend.md has the steps to
// link it.
#ifndef FERRY_ADAPTERS_XLA_TRANSFER_MANAGER_H
#define FERRY_ADAPTERS_XLA_TRANSFER_MANAGER_H

#include <cstdint>
#include <functional>
#include <mutex>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "compat.h"
#include "ferry/manager.h"
#include "ferry/stream.h"
#include "xla/service/transfer_manager.h"
#include "xla/stream_executor/stream.h"

namespace ferry {

class HostMemoryAllocator;
namespace internal {
class Access;
}

struct TransferManagerOptions {
  // These mean the same as in ferry_manager_options.
  uint64_t pinned_limit_bytes = 0;
  bool strict_pinning = false;
  // These limit how long a thunk waits on a feed, and how long the host does.
  absl::Duration program_timeout = absl::Minutes(5);
  absl::Duration host_timeout = absl::InfiniteDuration();
};

// Makes ferry the transfer manager of XLA's platform, without loading the driver. Call it before
// the first client is made. XLA allows one manager a platform, so a second is AlreadyExists.
absl::Status RegisterTransferManager(ferry_platform platform,
                                     const TransferManagerOptions &options = {});

// This is one array that an infeed thunk fills or an outfeed thunk sends, with its device shape.
struct FeedArray {
  const xla::Shape *shape;
  DeviceAddress memory;
};

// Every method is thread-safe. Streams and device memory are XLA's, and are only borrowed.
class TransferManager final : public xla::TransferManager {
public:
  // This metadata lets TransferLiteralFromDevice return before the transfer ends. The device buffer
  // must then stay allocated and unchanged until `done`, however far the stream has got. `done`
  // runs on another thread, and must not wait for a transfer.
  struct ReturnEarly : TransferMetadata {};

  // The driver is loaded by the first call that needs a device. Questions about sizes and layouts
  // do not load it.
  explicit TransferManager(ferry_platform platform, const TransferManagerOptions &options = {});
  ~TransferManager() override;

  // Returns the manager that is registered for the executor's platform, if that manager is ferry's.
  static absl::StatusOr<TransferManager *> Of(se::StreamExecutor *executor);

  // Returns the device for use with ferry's C API. The adapter's feeds are that device's default
  // feeds.
  absl::StatusOr<ferry_device *> Device(se::StreamExecutor *executor);

  // A back end's infeed and outfeed thunks call these. `arrays` are those of the instruction's
  // data, in order. Each call waits only while its feed is empty or full, and leaves the copy
  // queued on the stream.
  absl::Status ReadInfeed(se::Stream *stream, absl::Span<const FeedArray> arrays);
  absl::Status WriteOutfeed(se::Stream *stream, absl::Span<const FeedArray> arrays);

  // Reserves memory for such messages. An outfeed thunk calls it from Initialize, because a running
  // program cannot safely allocate. Only the arrays' shapes are used.
  absl::Status ReserveOutfeed(se::StreamExecutor *executor, absl::Span<const FeedArray> arrays);

  XlaPlatformId PlatformId() const override;
  bool PackSubbyteTypes() const override;
  int64_t GetByteSizeRequirement(const xla::Shape &shape) const override;
  xla::Shape HostShapeToDeviceShape(const xla::Shape &host_shape) const override;
  absl::StatusOr<xla::Shape>
  ChooseCompactLayoutForShape(const xla::Shape &host_shape) const override;
  xla::Shape ChooseGoodInfeedLayout(const xla::Shape &shape) const override;
  bool CanShapedBufferBeAccessedNow(se::StreamExecutor *executor,
                                    const xla::ShapedBuffer &device_buffer) const override;
  bool CanBufferBeAccessedNow(se::StreamExecutor *executor,
                              const DeviceAddress &device_buffer) const override;

  using xla::TransferManager::TransferLiteralFromDevice;
  using xla::TransferManager::TransferLiteralToDeviceAsync;

  absl::Status TransferLiteralToDeviceAsync(se::Stream *stream, const xla::LiteralSlice &literal,
                                            const xla::ShapedBuffer &device_buffer,
                                            const TransferMetadata *metadata) override;
  // Like XLA's own, this blocks and calls `done` on the caller's thread, unless given ReturnEarly.
  void TransferLiteralFromDevice(se::Stream *stream, const xla::ShapedBuffer &device_buffer,
                                 xla::MutableBorrowingLiteral literal,
                                 std::function<void(absl::Status)> done,
                                 const TransferMetadata *metadata) override;
  // With a null stream the buffer must be ready.
  absl::Status ReadDynamicShapes(se::Stream *stream, const xla::ShapedBuffer *device_buffer,
                                 xla::Shape *device_shape) override;
  absl::Status WriteSingleTupleIndexTable(se::Stream *stream,
                                          absl::Span<const DeviceAddress> elements,
                                          const xla::Shape &shape, DeviceAddress *region) override;

  absl::Status TransferLiteralToInfeed(se::StreamExecutor *executor,
                                       const xla::LiteralSlice &literal) override;
  absl::Status TransferLiteralFromOutfeed(se::StreamExecutor *executor,
                                          xla::MutableBorrowingLiteral literal) override;
  // Drops what is queued in the devices' feeds.
  absl::Status ResetDevices(absl::Span<se::StreamExecutor *const> executors) override;

private:
  friend class HostMemoryAllocator;
  friend class internal::Access;

  // This is an XLA stream in ferry's terms. The host platform's streams have no native handle, so
  // there `stream` is null and the adapter keeps the order itself.
  struct BorrowedStream {
    ferry_device *device;
    ferry_stream *stream;
  };
  struct EarlyDownload;

  absl::StatusOr<ferry_manager *> Manager();
  absl::StatusOr<ferry_device *> DeviceAt(int ordinal);
  absl::StatusOr<BorrowedStream> Borrow(se::Stream *stream);
  // Borrows the stream for a call that blocks anyway. On the host platform it first waits for the
  // stream.
  absl::StatusOr<BorrowedStream> BorrowInOrder(se::Stream *stream);

  absl::Status Download(se::Stream *stream, const xla::ShapedBuffer &device_buffer,
                        xla::MutableLiteralBase &literal);
  absl::Status StartDownload(se::Stream *stream, const xla::ShapedBuffer &device_buffer,
                             EarlyDownload *download);

  const ferry_platform platform_;
  const TransferManagerOptions options_;
  std::mutex mutex_;
  ferry_manager *manager_ = nullptr; // It is created under `mutex_`.
};

} // namespace ferry

#endif
