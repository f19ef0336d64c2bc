// This class orders one of ferry's copies among the work of XLA's PJRT client.
//
// A copy waits on the host for the events that it depends on, and on its stream for the work that
// last used the memory. Its own event is recorded on that stream once ferry has returned. An upload
// may by then only be queued, and a program can be queued behind it. A download has ended, as it
// must have: ferry reads the rest of a large or dynamic value on a stream of its own.
#ifndef FERRY_ADAPTERS_XLA_PJRT_ACCESS_H
#define FERRY_ADAPTERS_XLA_PJRT_ACCESS_H

#include <cstdint>
#include <utility>

#include "../handles.h"
#include "../transfer_manager.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "xla/pjrt/se/se_raw_buffer.h"

namespace ferry::internal {

// Each one must be finished, or its event never fires.
class Access {
public:
  // The stream is null on the host platform, where XLA's stream has been waited for.
  using Copy = absl::FunctionRef<absl::Status(ferry_buffer *, ferry_stream *)>;

  // The copy sees an array of `shape` that starts `offset` bytes into `buffer`.
  Access(xla::PjRtStreamExecutorRawClient *client, TransferManager *manager,
         xla::PjRtStreamExecutorRawBuffer *buffer, se::Stream *stream, ShapePtr shape,
         int64_t offset, xla::PjRtDeviceEventRefVector dependencies);

  const xla::PjRtStreamExecutorRawClient &client() const {
    return *client_;
  }
  const ferry_shape *shape() const {
    return shape_.get();
  }
  bool has_dependencies() const {
    return !dependencies_.empty();
  }
  bool has_memory() const {
    return buffer_->device_buffer().IsConcrete();
  }
  // Returns whether the programs that last used the memory have ended. There must be memory.
  absl::StatusOr<bool> MemoryIsFree() const;

  xla::PjRtDeviceEventRef event() const {
    return xla::PjRtDeviceEventRef(event_);
  }

  // Passes the access to `task`, on one of the client's threads, when it is ready to run.
  static void WhenReady(Access access, absl::AnyInvocable<void(Access) &&> task);
  void BlockUntilReady() const;

  // Calls `copy`, unless a dependency has failed.
  absl::Status Call(Copy copy);
  // Gives the event the outcome, and returns it. After a success `at_end` runs once the stream has
  // reached the event, and before that fires.
  absl::Status Finish(absl::Status status, absl::AnyInvocable<void() &&> at_end = nullptr) &&;
  absl::Status Run(Copy copy) && {
    return std::move(*this).Finish(Call(copy));
  }

private:
  xla::PjRtStreamExecutorRawClient *client_;
  TransferManager *manager_;
  tsl::RCReference<xla::PjRtStreamExecutorRawBuffer> buffer_;
  se::Stream *stream_;
  ShapePtr shape_;
  int64_t offset_;
  xla::PjRtDeviceEventRefVector dependencies_;
  xla::BufferSequencingEventRef event_;
};

} // namespace ferry::internal

#endif
