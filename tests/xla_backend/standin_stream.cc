#include "standin_stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <utility>

#include "xla/stream_executor/stream_executor.h"

namespace ferry::test {

se::Event::Status StandinEvent::PollForStatus() {
  auto has_run = [](const std::shared_future<void> &callback) {
    return callback.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  return std::all_of(callbacks_.begin(), callbacks_.end(), has_run) &&
                 driver_->mark_poll(mark_.get())
             ? Status::kComplete
             : Status::kPending;
}

absl::Status StandinEvent::Await() {
  for (const std::shared_future<void> &callback : callbacks_) {
    callback.wait();
  }
  return driver_->mark_synchronize(mark_.get()) ? absl::OkStatus()
                                                : absl::InternalError("the device has faulted");
}

StandinStream::StandinStream(const standin_controls *driver, se::StreamExecutor *parent)
    : StreamCommon(parent), driver_(driver),
      handle_(driver->stream_create(parent->device_ordinal())) {}

StandinStream::~StandinStream() {
  parent()->DeallocateStream(this);
  BlockHostUntilDone().IgnoreError();
  driver_->stream_destroy(handle_);
}

StandinEvent StandinStream::End() {
  StandinEvent end(driver_);
  end.mark_.reset(driver_->mark_create(handle_), driver_->mark_destroy);
  end.callbacks_ = callbacks_;
  return end;
}

absl::Status StandinStream::BlockHostUntilDone() {
  StandinEvent end(driver_);
  FERRY_RETURN_IF_ERROR(RecordEvent(&end));
  return end.Await();
}

absl::Status StandinStream::RecordEvent(se::Event *event) {
  const std::lock_guard lock(mutex_);
  *static_cast<StandinEvent *>(event) = End();
  return absl::OkStatus();
}

absl::Status StandinStream::WaitFor(se::Event *event) {
  const auto &awaited = *static_cast<StandinEvent *>(event);
  const std::lock_guard lock(mutex_);
  driver_->mark_queue_wait(awaited.mark_.get(), handle_);
  callbacks_.insert(callbacks_.end(), awaited.callbacks_.begin(), awaited.callbacks_.end());
  return absl::OkStatus();
}

absl::Status StandinStream::WaitFor(se::Stream *other) {
  StandinEvent end(driver_);
  FERRY_RETURN_IF_ERROR(other->RecordEvent(&end));
  return WaitFor(&end);
}

absl::Status
StandinStream::DoHostCallbackWithStatus(absl::AnyInvocable<absl::Status() &&> callback) {
  const std::lock_guard lock(mutex_);
  auto run = [reached = std::optional(End()), callback = std::move(callback)]() mutable {
    std::exchange(reached, std::nullopt)->Await().IgnoreError();
    std::exchange(callback, nullptr)().IgnoreError();
  };
  callbacks_ = {std::async(std::launch::async, std::move(run)).share()};
  return absl::OkStatus();
}

// To XLA a pinned_host buffer is device memory like any other.
absl::Status StandinStream::Memcpy(void *host, const DeviceAddress &device, uint64_t bytes) {
  FERRY_RETURN_IF_ERROR(BlockHostUntilDone());
  if (standin_pinned_block block; driver_->describe_pinned(device.opaque(), &block)) {
    std::memcpy(host, device.opaque(), bytes);
  } else if (bytes > 0) {
    driver_->peek(host, device.opaque(), bytes);
  }
  return absl::OkStatus();
}

absl::Status StandinStream::Memcpy(DeviceAddress *device, const void *host, uint64_t bytes) {
  FERRY_RETURN_IF_ERROR(BlockHostUntilDone());
  if (bytes > 0) {
    driver_->poke(device->opaque(), host, bytes);
  }
  return absl::OkStatus();
}

} // namespace ferry::test
