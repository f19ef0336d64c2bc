// This class orders one of ferry's copies among the work of XLA's PJRT client.
//
// A copy waits on the host for the events that it depends on, and on its stream for the work that
// last used the memory. Its own event is recorded on that stream once ferry has returned. An upload
// has by then only been queued, so a program can be queued behind it. A download has ended, as it
// must have: ferry reads the rest of a large or dynamic value on a stream of its own.
#ifndef FERRY_ADAPTERS_XLA_PJRT_ACCESS_H
#define FERRY_ADAPTERS_XLA_PJRT_ACCESS_H

#include <cstdint>

#include "../handles.h"
#include "../transfer_manager.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "xla/pjrt/se/se_raw_buffer.h"

namespace ferry::internal {

// Each one must be run, or its event never fires.
class Access {
public:
  // The stream is null on the host platform, where XLA's stream has been waited for.
  using Copy = absl::FunctionRef<absl::Status(ferry_buffer *, ferry_stream *)>;

  // The copy sees an array of `shape` that starts `offset` bytes into `buffer`.
  Access(xla::PjRtStreamExecutorRawClient *client, TransferManager *manager,
         xla::PjRtStreamExecutorRawBuffer *buffer, se::Stream *stream, ShapePtr shape,
         int64_t offset, xla::PjRtDeviceEventRefVector dependencies);

  xla::PjRtDeviceEventRef event() const {
    return xla::PjRtDeviceEventRef(event_);
  }

  // Passes the access to `task`, on one of the client's threads, when it is ready to run.
  static void WhenReady(Access access, absl::AnyInvocable<void(Access) &&> task);
  void BlockUntilReady() const;

  // Calls `copy` unless a dependency has failed, and gives the event the outcome too.
  absl::Status Run(Copy copy) &&;

private:
  absl::Status CallOnStream(Copy copy);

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
