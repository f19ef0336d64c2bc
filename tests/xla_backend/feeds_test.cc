// The manager's feed calls at one end, and the bodies of the thunks at the other.
#include <thread>
#include <vector>

#include "ferry/infeed.h"

#include "rig.h"

namespace ferry::test {
namespace {

// A manager of the test's own, whose waits only poll.
TransferManager ImpatientManager() {
  TransferManagerOptions options;
  options.program_timeout = absl::ZeroDuration();
  options.host_timeout = absl::ZeroDuration();
  return TransferManager(rig.platform, options);
}

xla::ScopedShapedBuffer AllocateFor(const xla::Literal &value) {
  return Allocate(rig.ferry->HostShapeToDeviceShape(value.shape()));
}

void AnyTreePassesBothFeeds(void **) {
  Random random(5);
  for (const char *text : {"f32[]", "s4[7]", "s32[<=6,2]{0,1}", "()", "(token[])",
                           "((f32[0], (u2[<=9,3]{0,1})), token[], (), c64[2,3]{0,1})"}) {
    failure_context = text;
    const xla::Literal value = random.Literal(ShapeOf(text));
    const xla::ScopedShapedBuffer buffer = AllocateFor(value);
    assert_ok(rig.ferry->TransferLiteralToInfeed(rig.executor, value));
    assert_ok(rig.ferry->ReadInfeed(rig.stream.get(), ArraysOf(buffer)));
    assert_same_text(Contents(Download(buffer)), Contents(value));

    xla::Literal result = Dirty(random.Relaid(value.shape()));
    assert_ok(rig.ferry->WriteOutfeed(rig.stream.get(), ArraysOf(buffer)));
    assert_ok(rig.ferry->TransferLiteralFromOutfeed(rig.executor, &result));
    assert_same_text(Contents(result), Contents(value));
  }
}

void ALoopKeepsItsItemsInOrder(void **) {
  constexpr int kSteps = 300;
  Random random(6);
  std::vector<xla::Literal> items;
  std::vector<xla::Literal> results;
  for (int step = 0; step < kSteps; step++) {
    items.push_back(random.Literal(ShapeOf("(s32[<=40], u4[5])")));
    results.push_back(Dirty(items[0].shape()));
  }
  const xla::ScopedShapedBuffer buffer = AllocateFor(items[0]);
  const std::vector<FeedArray> arrays = ArraysOf(buffer);
  assert_ok(rig.ferry->ReserveOutfeed(rig.executor, arrays));

  absl::Status producer_status;
  absl::Status consumer_status;
  absl::Status program_status;
  std::thread producer([&] {
    for (const xla::Literal &item : items) {
      producer_status.Update(rig.ferry->TransferLiteralToInfeed(rig.executor, item));
    }
  });
  std::thread consumer([&] {
    for (xla::Literal &result : results) {
      consumer_status.Update(rig.ferry->TransferLiteralFromOutfeed(rig.executor, &result));
    }
  });
  for (int step = 0; step < kSteps; step++) {
    program_status.Update(rig.ferry->ReadInfeed(rig.stream.get(), arrays));
    program_status.Update(rig.ferry->WriteOutfeed(rig.stream.get(), arrays));
  }
  producer.join();
  consumer.join();
  assert_ok(producer_status);
  assert_ok(program_status);
  assert_ok(consumer_status);
  assert_ok(rig.stream->BlockHostUntilDone());
  for (int step = 0; step < kSteps; step++) {
    assert_same_text(Contents(results[step]), Contents(items[step]));
  }
}

void ThunksRunInTheStreamsOrder(void **) {
  const xla::Literal uploaded = Constant("s32[2]", "{1,2}");
  const xla::Literal fed = Constant("s32[2]", "{3,4}");
  const xla::ScopedShapedBuffer buffer = AllocateFor(fed);
  assert_ok(rig.ferry->TransferLiteralToInfeed(rig.executor, fed));
  assert_ok(rig.ferry->TransferLiteralToDeviceAsync(rig.stream.get(), uploaded, buffer));
  assert_ok(rig.ferry->WriteOutfeed(rig.stream.get(), ArraysOf(buffer)));
  assert_ok(rig.ferry->TransferLiteralToDeviceAsync(rig.stream.get(), uploaded, buffer));
  assert_ok(rig.ferry->ReadInfeed(rig.stream.get(), ArraysOf(buffer)));
  assert_true(Download(buffer) == fed);
  xla::Literal result = Dirty(fed.shape());
  assert_ok(rig.ferry->TransferLiteralFromOutfeed(rig.executor, &result));
  assert_true(result == uploaded);
}

void AnItemOfTheWrongShapeStaysQueued(void **) {
  const xla::Literal value = Random(7).Literal(ShapeOf("(f32[2,3], s8[4])"));
  const xla::ScopedShapedBuffer buffer = AllocateFor(value);
  const char *const wrong_shapes[] = {"(s32[2,3], s8[4])", "(f32[3,2], s8[4])", "f32[2,3]",
                                      "(f32[2,3], s8[4], s8[4])"};

  assert_ok(rig.ferry->TransferLiteralToInfeed(rig.executor, value));
  auto read_as = [](const char *text) {
    return rig.ferry->ReadInfeed(rig.stream.get(), ArraysOf(Allocate(ShapeOf(text))));
  };
  for (const char *text : wrong_shapes) {
    assert_fails(read_as(text), kInvalidArgument, "(f32[2,3]{1,0}, s8[4]{0})");
  }
  assert_fails(read_as("(f32[2,3]{0,1}, s8[4])"), kInvalidArgument, "{1,0}", "{0,1}");
  assert_ok(rig.ferry->ReadInfeed(rig.stream.get(), ArraysOf(buffer)));

  assert_ok(rig.ferry->WriteOutfeed(rig.stream.get(), ArraysOf(buffer)));
  for (const char *text : wrong_shapes) {
    xla::Literal wrong = Dirty(ShapeOf(text));
    assert_fails(rig.ferry->TransferLiteralFromOutfeed(rig.executor, &wrong), kInvalidArgument,
                 "(f32[2,3]{1,0}, s8[4]{0})");
  }
  xla::Literal result = Dirty(value.shape());
  assert_ok(rig.ferry->TransferLiteralFromOutfeed(rig.executor, &result));
  assert_same_text(Contents(result), Contents(value));
}

void AThunkMustListArrays(void **) {
  const xla::Shape tuple = ShapeOf("(f32[])");
  for (const xla::Shape *shape : {&tuple, static_cast<const xla::Shape *>(nullptr)}) {
    const FeedArray arrays[] = {{shape, DeviceAddress()}};
    assert_fails(rig.ferry->ReadInfeed(rig.stream.get(), arrays), kInvalidArgument, "array");
    assert_fails(rig.ferry->WriteOutfeed(rig.stream.get(), arrays), kInvalidArgument, "array");
    assert_fails(rig.ferry->ReserveOutfeed(rig.executor, arrays), kInvalidArgument, "array");
  }
}

void WaitsTimeOut(void **) {
  TransferManager manager = ImpatientManager();
  xla::Literal value = Constant("s32[]", "1");
  const xla::ScopedShapedBuffer buffer = AllocateFor(value);
  assert_fails(manager.ReadInfeed(rig.stream.get(), ArraysOf(buffer)), kDeadlineExceeded,
               "timed out");
  assert_fails(manager.TransferLiteralFromOutfeed(rig.executor, &value), kDeadlineExceeded,
               "timed out");
  for (int item = 0; item < 1024; item++) {
    assert_ok(manager.TransferLiteralToInfeed(rig.executor, value));
  }
  assert_fails(manager.TransferLiteralToInfeed(rig.executor, value), kDeadlineExceeded,
               "timed out");
}

void EachDeviceHasItsOwnFeedsAndResetEmptiesThem(void **) {
  TransferManager manager = ImpatientManager();
  const std::unique_ptr<se::Stream> second = CreateStreamOnSecondDevice();
  xla::Literal value = Constant("s32[]", "1");
  const xla::ScopedShapedBuffer buffer = AllocateFor(value);
  auto read = [&] { return manager.ReadInfeed(rig.stream.get(), ArraysOf(buffer)); };

  assert_ok(manager.TransferLiteralToInfeed(second->parent(), value));
  assert_fails(read(), kDeadlineExceeded, "timed out");

  assert_ok(manager.TransferLiteralToInfeed(rig.executor, value));
  assert_ok(manager.TransferLiteralToInfeed(rig.executor, value));
  assert_fails(manager.ResetDevices({rig.executor, nullptr}), kInvalidArgument, "null");
  assert_ok(manager.ResetDevices({second->parent()}));
  assert_ok(read());
  assert_ok(manager.ResetDevices({second->parent(), rig.executor}));
  assert_fails(read(), kDeadlineExceeded, "timed out");
  assert_ok(rig.stream->BlockHostUntilDone());
}

void ClosingTheDefaultFeedWakesAThunk(void **) {
  TransferManager manager(rig.platform);
  const xla::ScopedShapedBuffer buffer = Allocate(ShapeOf("s32[]"));
  ferry_device *device = assert_ok(manager.Device(rig.executor));
  absl::Status status;
  absl::Notification woken;
  std::thread program([&] {
    status = manager.ReadInfeed(rig.stream.get(), ArraysOf(buffer));
    woken.Notify();
  });
  // A thunk that comes after a close gets a new feed, so close until it has met one.
  while (!woken.HasBeenNotified()) {
    ferry_infeed *feed = nullptr;
    ferry_error_destroy(ferry_infeed_find(device, nullptr, &feed));
    std::this_thread::yield();
    ferry_infeed_close(feed, nullptr);
    ferry_infeed_release(feed);
  }
  program.join();
  assert_fails(status, kOutOfRange, "closed");
}

} // namespace

int RunFeedTests() {
  const CMUnitTest tests[] = {
      rig_test(AnyTreePassesBothFeeds),
      rig_test(ALoopKeepsItsItemsInOrder),
      rig_test(ThunksRunInTheStreamsOrder),
      rig_test(AnItemOfTheWrongShapeStaysQueued),
      rig_test(AThunkMustListArrays),
      rig_test(WaitsTimeOut),
      rig_test(EachDeviceHasItsOwnFeedsAndResetEmptiesThem),
      rig_test(ClosingTheDefaultFeedWakesAThunk),
  };
  return cmocka_run_group_tests_name("feeds", tests, nullptr, nullptr);
}

} // namespace ferry::test
