#include "standin_platform.h"

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "xla/stream_executor/stream_common.h"
#include "xla/stream_executor/stream_executor_common.h"

namespace ferry::test {
namespace {

namespace se = ::stream_executor;

absl::Status NotNeeded() {
  return absl::UnimplementedError("no transfer manager needs this of the stand-in platform");
}

class StandinStream final : public se::StreamCommon {
public:
  StandinStream(const standin_controls *driver, se::StreamExecutor *parent)
      : StreamCommon(parent), driver_(driver),
        handle_(driver->stream_create(parent->device_ordinal())) {}
  ~StandinStream() override {
    driver_->stream_destroy(handle_);
  }

  void Fail() {
    CheckError(false);
  }
  void HideHandle() {
    shows_handle_ = false;
  }

  PlatformSpecificHandle platform_specific_handle() const override {
    return {shows_handle_ ? handle_ : nullptr};
  }
  absl::Status BlockHostUntilDone() override {
    driver_->synchronize(handle_);
    return absl::OkStatus();
  }
  absl::Status WaitFor(se::Stream *other) override {
    return other->BlockHostUntilDone();
  }
  absl::Status Memcpy(void *host, const se::DeviceMemoryBase &device, uint64_t bytes) override {
    driver_->synchronize(handle_);
    if (bytes > 0) {
      driver_->peek(host, device.opaque(), bytes);
    }
    return absl::OkStatus();
  }
  absl::Status Memcpy(se::DeviceMemoryBase *device, const void *host, uint64_t bytes) override {
    driver_->synchronize(handle_);
    if (bytes > 0) {
      driver_->poke(device->opaque(), host, bytes);
    }
    return absl::OkStatus();
  }
  absl::Status DoHostCallbackWithStatus(absl::AnyInvocable<absl::Status() &&> callback) override {
    driver_->synchronize(handle_);
    return std::move(callback)();
  }

  absl::Status WaitFor(se::Event * /*event*/) override {
    return NotNeeded();
  }
  absl::Status RecordEvent(se::Event * /*event*/) override {
    return NotNeeded();
  }

private:
  const standin_controls *driver_;
  void *handle_;
  bool shows_handle_ = true;
};

class StandinExecutor final : public se::StreamExecutorCommon {
public:
  StandinExecutor(const standin_controls *driver, const se::Platform *platform, int ordinal)
      : StreamExecutorCommon(platform), driver_(driver), ordinal_(ordinal) {}

  int device_ordinal() const override {
    return ordinal_;
  }
  absl::StatusOr<std::unique_ptr<se::Stream>>
  CreateStream(std::optional<std::variant<se::StreamPriority, int>> /*priority*/) override {
    return std::make_unique<StandinStream>(driver_, this);
  }
  se::DeviceMemoryBase Allocate(uint64_t bytes, int64_t /*memory_space*/) override {
    return se::DeviceMemoryBase(bytes > 0 ? driver_->device_allocate(ordinal_, bytes) : nullptr,
                                bytes);
  }
  void Deallocate(se::DeviceMemoryBase *memory) override {
    driver_->release(memory->opaque());
  }

  absl::Status Init() override {
    return NotNeeded();
  }
  absl::StatusOr<std::unique_ptr<se::Event>> CreateEvent() override {
    return NotNeeded();
  }
  absl::StatusOr<std::unique_ptr<se::MemoryAllocation>> HostMemoryAllocate(uint64_t) override {
    return NotNeeded();
  }
  absl::Status SynchronousMemZero(se::DeviceMemoryBase *, uint64_t) override {
    return NotNeeded();
  }
  absl::Status SynchronousMemcpy(se::DeviceMemoryBase *, const void *, uint64_t) override {
    return NotNeeded();
  }
  absl::Status SynchronousMemcpy(void *, const se::DeviceMemoryBase &, uint64_t) override {
    return NotNeeded();
  }
  absl::Status EnablePeerAccessTo(se::StreamExecutor *) override {
    return NotNeeded();
  }
  absl::StatusOr<std::unique_ptr<se::DeviceDescription>> CreateDeviceDescription() const override {
    return NotNeeded();
  }
  bool CanEnablePeerAccessTo(se::StreamExecutor *) override {
    return false;
  }
  bool SynchronizeAllActivity() override {
    return false;
  }
  void DeallocateStream(se::Stream *) override {}

private:
  const standin_controls *driver_;
  int ordinal_;
};

class StandinPlatform final : public se::Platform {
public:
  StandinPlatform(const standin_controls *driver, Id id)
      : id_(id), name_(driver->personality().name) {
    for (int ordinal = 0; ordinal < static_cast<int>(driver->settings().devices); ordinal++) {
      executors_.push_back(std::make_unique<StandinExecutor>(driver, this, ordinal));
    }
  }

  Id id() const override {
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
  Id id_;
  std::string name_;
  std::vector<std::unique_ptr<StandinExecutor>> executors_;
};

} // namespace

std::unique_ptr<se::Platform> MakeStandinPlatform(const standin_controls *driver,
                                                  se::Platform::Id id) {
  return std::make_unique<StandinPlatform>(driver, id);
}

void FailStream(se::Stream *stream) {
  static_cast<StandinStream *>(stream)->Fail();
}

void HideNativeHandle(se::Stream *stream) {
  static_cast<StandinStream *>(stream)->HideHandle();
}

} // namespace ferry::test
