#include "standin_platform.h"

#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "standin_stream.h"
#include "xla/layout.h"
#include "xla/stream_executor/stream_executor_common.h"

namespace ferry::test {
namespace {

absl::Status NotNeeded() {
  return absl::UnimplementedError("no transfer needs this of the stand-in platform");
}

class StandinExecutor final : public se::StreamExecutorCommon {
public:
  StandinExecutor(const standin_controls *driver, const se::Platform *platform, int ordinal)
      : StreamExecutorCommon(platform), driver_(driver), ordinal_(ordinal) {}

  int device_ordinal() const override {
    return ordinal_;
  }
  absl::StatusOr<std::unique_ptr<se::Stream>>
  CreateStream(std::optional<std::variant<se::StreamPriority, int>> /*priority*/) override {
    auto stream = std::make_unique<StandinStream>(driver_, this);
    const std::lock_guard lock(mutex_);
    streams_.insert(stream.get());
    return stream;
  }
  void DeallocateStream(se::Stream *stream) override {
    const std::lock_guard lock(mutex_);
    streams_.erase(stream);
  }
  bool SynchronizeAllActivity() override {
    const std::lock_guard lock(mutex_);
    for (se::Stream *stream : streams_) {
      stream->BlockHostUntilDone().IgnoreError();
    }
    return true;
  }
  absl::StatusOr<std::unique_ptr<se::Event>> CreateEvent() override {
    return std::make_unique<StandinEvent>(driver_);
  }
  DeviceAddress Allocate(uint64_t bytes, int64_t memory_space) override {
    return DeviceAddress(memory_space == xla::Layout::kHostMemorySpace
                             ? driver_->pinned_allocate(bytes)
                             : driver_->device_allocate(ordinal_, bytes),
                         bytes);
  }
  void Deallocate(DeviceAddress *memory) override {
    driver_->release(memory->opaque());
  }

  absl::Status Init() override {
    return NotNeeded();
  }
  absl::StatusOr<std::unique_ptr<se::MemoryAllocation>> HostMemoryAllocate(uint64_t) override {
    return NotNeeded();
  }
#if FERRY_XLA_IS_CURRENT
  bool IsHostMemoryPinned(const void *data, uint64_t /*bytes*/) override {
    standin_pinned_block block;
    return driver_->describe_pinned(data, &block);
  }
#else
  absl::Status SynchronousMemZero(DeviceAddress *, uint64_t) override {
    return NotNeeded();
  }
#endif
  absl::Status SynchronousMemcpy(DeviceAddress *, const void *, uint64_t) override {
    return NotNeeded();
  }
  absl::Status SynchronousMemcpy(void *, const DeviceAddress &, uint64_t) override {
    return NotNeeded();
  }
  absl::Status EnablePeerAccessTo(se::StreamExecutor *) override {
    return NotNeeded();
  }
  absl::StatusOr<std::unique_ptr<se::DeviceDescription>> CreateDeviceDescription() const override {
    return std::make_unique<se::DeviceDescription>();
  }
  bool CanEnablePeerAccessTo(se::StreamExecutor *) override {
    return false;
  }

private:
  const standin_controls *driver_;
  int ordinal_;
  std::mutex mutex_;
  std::set<se::Stream *> streams_;
};

class StandinPlatform final : public se::Platform {
public:
  StandinPlatform(const standin_controls *driver, XlaPlatformId id)
      : id_(id), name_(driver->personality().name) {
    for (int ordinal = 0; ordinal < static_cast<int>(driver->settings().devices); ordinal++) {
      executors_.push_back(std::make_unique<StandinExecutor>(driver, this, ordinal));
    }
  }

  XlaPlatformId id() const override {
    return id_;
  }
  const std::string &Name() const override {
    return name_;
  }
  int VisibleDeviceCount() const override {
    return static_cast<int>(executors_.size());
  }
  absl::StatusOr<se::StreamExecutor *> ExecutorForDevice(int ordinal) override {
    return executors_.at(ordinal).get();
  }
  absl::StatusOr<std::unique_ptr<se::DeviceDescription>> DescriptionForDevice(int) const override {
    return NotNeeded();
  }

private:
  XlaPlatformId id_;
  std::string name_;
  std::vector<std::unique_ptr<StandinExecutor>> executors_;
};

} // namespace

std::unique_ptr<se::Platform> MakeStandinPlatform(const standin_controls *driver,
                                                  XlaPlatformId id) {
  return std::make_unique<StandinPlatform>(driver, id);
}

} // namespace ferry::test
