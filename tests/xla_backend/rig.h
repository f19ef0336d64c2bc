// The platform under test: the stand-in that FERRY_STANDIN names, or else XLA's host platform.
#ifndef FERRY_TESTS_XLA_BACKEND_RIG_H
#define FERRY_TESTS_XLA_BACKEND_RIG_H

#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/notification.h"
#include "adapters/xla/transfer_manager.h"
#include "standin/standin.h"

#include "allocator.h"
#include "checks.h"
#include "values.h"

namespace ferry::test {

struct Rig {
  const standin_controls *standin = nullptr; // Null on the host platform.
  ferry_platform platform = FERRY_PLATFORM_HOST;
  se::Platform *xla_platform = nullptr;
  se::StreamExecutor *executor = nullptr;
  std::unique_ptr<se::Stream> stream;
  std::unique_ptr<Allocator> allocator;
  TransferManager *ferry = nullptr;          // As XLA's registry gives it.
  std::unique_ptr<xla::TransferManager> xla; // XLA's own, which ferry has displaced.
};
extern Rig rig;

void OpenRig();
void CloseRig();
// A test's teardown. It fails if the stand-in has seen a misuse.
int CheckDriver(void **state);

// Takes a platform's manager out of XLA's private registry, as dropping its build target would.
// Null if none has been made.
std::unique_ptr<xla::TransferManager> Unregister(XlaPlatformId id);

// A stream on another device than the rig's.
std::unique_ptr<se::Stream> CreateStreamOnSecondDevice();

// Sets every byte to kDirt.
void Soil(const xla::ShapedBuffer &buffer);
// A soiled buffer of exactly this device shape.
xla::ScopedShapedBuffer Allocate(const xla::Shape &device_shape);

// Through ferry, on the rig's stream.
xla::ScopedShapedBuffer Upload(const xla::LiteralSlice &literal);
xla::Literal Download(const xla::ShapedBuffer &buffer);

// The buffer's arrays, as a thunk would list them.
std::vector<FeedArray> ArraysOf(const xla::ShapedBuffer &buffer);

// Raw device bytes, in the order of the rig's stream. Neither goes through ferry.
std::string Peek(const DeviceAddress &memory);
void Poke(DeviceAddress memory, size_t offset, const std::string &bytes);

// What an index table for these children holds.
std::string TableOf(absl::Span<const DeviceAddress> children);

inline void SkipUnlessStreamsQueue() {
  SkipUnless(rig.standin != nullptr || FERRY_XLA_IS_CURRENT == 0,
             "this XLA's host streams run their work at once");
}

// A long kernel: it holds up the rig's stream until Resume.
class Stall {
public:
  Stall();
  void Resume();

private:
  std::shared_ptr<absl::Notification> resumed_ = std::make_shared<absl::Notification>();
};

// A download that returns early.
class EarlyDownload {
public:
  EarlyDownload(const xla::ShapedBuffer &buffer, xla::Literal *literal);
  bool IsDone() const {
    return done_.HasBeenNotified();
  }
  absl::Status Await() {
    done_.WaitForNotification();
    return status_;
  }

private:
  absl::Notification done_;
  absl::Status status_;
};

// The groups of tests. Each returns how many of its tests failed.
int RunShapeTests();
int RunTransferTests();
int RunFeedTests();
int RunRegistrationTests();
int RunGpuTests();
int RunProgramTests();
int RunDifferentialTests();
int RunOldPjrtTests();
int RunPjrtTests();
int RunPjrtDifferentialTests();
int RunPjrtHostMemoryTests();
int RunPjrtGpuTests();
int RunPjrtProgramTests();

} // namespace ferry::test

#define rig_test(function) cmocka_unit_test_teardown(function, ::ferry::test::CheckDriver)

#endif
