// XLA's streams and events over a stand-in driver's.
//
// A stream gives out its handle, as XLA's GPU streams do, and its events, waits and callbacks do
// not block. Its own copies, which only XLA's paths use, wait for the stream and then act at once.
// So the driver counts none of them.
#ifndef FERRY_TESTS_XLA_BACKEND_STANDIN_STREAM_H
#define FERRY_TESTS_XLA_BACKEND_STANDIN_STREAM_H

#include <future>
#include <memory>
#include <mutex>
#include <vector>

#include "adapters/xla/compat.h"
#include "standin/standin.h"
#include "xla/stream_executor/event.h"
#include "xla/stream_executor/stream_common.h"

namespace ferry::test {

// Each callback has a thread, which waits for the device and for the callbacks before it.
using Callbacks = std::vector<std::shared_future<void>>;

class StandinEvent final : public se::Event {
public:
  explicit StandinEvent(const standin_controls *driver) : driver_(driver) {}

  Status PollForStatus() override;
  absl::Status Await();

private:
  friend class StandinStream;

  const standin_controls *driver_;
  std::shared_ptr<void> mark_;
  Callbacks callbacks_; // Those that come before the mark.
};

class StandinStream final : public se::StreamCommon {
public:
  StandinStream(const standin_controls *driver, se::StreamExecutor *parent);
  ~StandinStream() override;

  // These change what the stream says of itself.
  void Fail() {
    CheckError(false);
  }
  void HideHandle() {
    shows_handle_ = false;
  }

  PlatformSpecificHandle platform_specific_handle() const override {
    return {shows_handle_ ? handle_ : nullptr};
  }
  absl::Status BlockHostUntilDone() override;
  absl::Status RecordEvent(se::Event *event) override;
  absl::Status WaitFor(se::Event *event) override;
  absl::Status WaitFor(se::Stream *other) override;
  absl::Status DoHostCallbackWithStatus(absl::AnyInvocable<absl::Status() &&> callback) override;
  absl::Status Memcpy(void *host, const DeviceAddress &device, uint64_t bytes) override;
  absl::Status Memcpy(DeviceAddress *device, const void *host, uint64_t bytes) override;

private:
  StandinEvent End(); // Needs the lock.

  const standin_controls *driver_;
  void *handle_;
  bool shows_handle_ = true;
  std::mutex mutex_;
  Callbacks callbacks_;
};

} // namespace ferry::test

#endif
