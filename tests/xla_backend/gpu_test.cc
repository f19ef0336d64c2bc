// What only a stand-in driver can show: how the adapter treats XLA's native streams and memory.
#include <vector>

#include "absl/strings/str_join.h"
#include "standin_stream.h"
#include "xla/stream_executor/host/host_platform_id.h"
#include "xla/stream_executor/platform_manager.h"

#include "rig.h"

namespace ferry::test {
namespace {

void *NativeStream() {
  return rig.stream->platform_specific_handle().stream;
}

// A kernel that adds one to each element of an s32[4].
void LaunchIncrement(const xla::ShapedBuffer &input, xla::ShapedBuffer &output) {
  auto run = [](void *, const void *from, void *to) {
    for (int i = 0; i < 4; i++) {
      static_cast<int32_t *>(to)[i] = static_cast<const int32_t *>(from)[i] + 1;
    }
  };
  DeviceAddress destination = output.root_buffer();
  const standin_kernel kernel = {
      run, nullptr, input.root_buffer().opaque(), 16, destination.opaque(), 16};
  rig.standin->launch(NativeStream(), &kernel);
}

void CopiesRunOnXlasStreamAndMemory(void **) {
  const xla::Literal value = Constant("s32[4]", "{1,2,3,4}");
  const xla::ScopedShapedBuffer input = Upload(Dirty(value.shape()));
  xla::ScopedShapedBuffer output = Allocate(value.shape());
  xla::Literal result = Dirty(value.shape());
  rig.standin->clear_counters();

  Stall stall;
  assert_ok(rig.ferry->TransferLiteralToDeviceAsync(rig.stream.get(), value, input));
  LaunchIncrement(input, output);
  EarlyDownload download(output, &result);
  stall.Resume();
  assert_ok(download.Await());
  assert_true(result == Constant("s32[4]", "{2,3,4,5}"));

  std::vector<standin_entry> log(STANDIN_LOG_ENTRIES);
  log.resize(rig.standin->read_log(log.data(), log.size()));
  std::vector<const void *> device_addresses;
  for (const standin_entry &entry : log) {
    if (entry.what == STANDIN_COPY_QUEUED) {
      assert_ptr_equal(entry.stream, NativeStream());
      device_addresses.push_back(entry.direction == STANDIN_HOST_TO_DEVICE ? entry.destination
                                                                           : entry.source);
    }
  }
  assert_int_equal(device_addresses.size(), 2);
  assert_ptr_equal(device_addresses[0], input.root_buffer().opaque());
  assert_ptr_equal(device_addresses[1], output.root_buffer().opaque());
  assert_int_equal(rig.standin->counters().pageable_copies, 0);
}

void ThunksNeitherWaitNorAllocate(void **) {
  constexpr int kSteps = 20;
  const xla::ScopedShapedBuffer input = Allocate(ShapeOf("s32[4]"));
  xla::ScopedShapedBuffer output = Allocate(ShapeOf("s32[4]"));
  auto item = [](int first) {
    return Constant("s32[4]",
                    "{" + absl::StrJoin({first, first + 1, first + 2, first + 3}, ",") + "}");
  };
  TransferManager manager(rig.platform);
  for (int step = 0; step < kSteps; step++) {
    assert_ok(manager.TransferLiteralToInfeed(rig.executor, item(step)));
  }
  assert_ok(manager.ReserveOutfeed(rig.executor, ArraysOf(output)));

  standin_settings settings = rig.standin->settings();
  settings.forbid_allocation = true;
  settings.forbid_pageable = true;
  rig.standin->configure(&settings);
  rig.standin->clear_counters();
  Stall stall;
  for (int step = 0; step < kSteps; step++) {
    assert_ok(manager.ReserveOutfeed(rig.executor, ArraysOf(output)));
    assert_ok(manager.ReadInfeed(rig.stream.get(), ArraysOf(input)));
    LaunchIncrement(input, output);
    assert_ok(manager.WriteOutfeed(rig.stream.get(), ArraysOf(output)));
  }
  assert_int_equal(rig.standin->thread_counters().host_waits, 0);
  stall.Resume();

  for (int step = 0; step < kSteps; step++) {
    xla::Literal result = Dirty(ShapeOf("s32[4]"));
    assert_ok(manager.TransferLiteralFromOutfeed(rig.executor, &result));
    assert_true(result == item(step + 1));
  }
  assert_ok(rig.stream->BlockHostUntilDone());
  rig.standin->reset();
}

void ManyDynamicSizesCostOneWait(void **) {
  const std::vector<std::string> leaves(256, "f32[<=100,3]");
  const xla::Literal value = Random(8).Literal(ShapeOf("(" + absl::StrJoin(leaves, ",") + ")"));
  const xla::ScopedShapedBuffer buffer = Upload(value);
  xla::Shape live = buffer.on_device_shape();
  rig.standin->clear_counters();
  assert_ok(rig.ferry->ReadDynamicShapes(rig.stream.get(), &buffer, &live));
  assert_in_range(rig.standin->thread_counters().host_waits, 0, 1);
  assert_int_equal(rig.standin->counters().bytes[STANDIN_DEVICE_TO_HOST], 256 * 8);
  for (int leaf = 0; leaf < 256; leaf++) {
    assert_int_equal(live.tuple_shapes(leaf).dimensions(0), value.GetDynamicSize(0, {leaf}));
  }
}

void UnusableStreamsAreRefused(void **) {
  const xla::Literal value = Constant("s32[]", "1");
  const xla::ScopedShapedBuffer buffer = Upload(value);
  const std::unique_ptr<se::Stream> stream = assert_ok(rig.executor->CreateStream());
  auto upload = [&] {
    return rig.ferry->TransferLiteralToDeviceAsync(stream.get(), value, buffer);
  };

  void *native = stream->platform_specific_handle().stream;
  rig.standin->begin_capture(native, STANDIN_CAPTURE_THREAD_LOCAL);
  assert_fails(upload(), kFailedPrecondition, "capture");
  assert_fails(rig.ferry->WriteOutfeed(stream.get(), ArraysOf(buffer)), kFailedPrecondition,
               "capture");
  assert_true(rig.standin->end_capture(native));

  static_cast<StandinStream &>(*stream).HideHandle();
  assert_fails(upload(), kInvalidArgument, "no native handle");
  static_cast<StandinStream &>(*stream).Fail();
  assert_fails(upload(), kFailedPrecondition, "stream has failed");
}

void ThunksFindOnlyFerry(void **) {
  se::Platform *host = assert_ok(se::PlatformManager::PlatformWithId(se::host::kHostPlatformId));
  assert_fails(TransferManager::Of(assert_ok(host->ExecutorForDevice(0))).status(),
               kFailedPrecondition, "not ferry's");
  assert_fails(RegisterTransferManager(FERRY_PLATFORM_HOST), kAlreadyExists, "drops XLA's own");
}

// A fault lasts, so this gets a manager of its own and runs last.
void ADeviceFaultBecomesAStatus(void **) {
  TransferManager manager(rig.platform);
  xla::Literal value = Constant("s32[]", "1");
  const xla::ScopedShapedBuffer buffer = Allocate(value.shape());
  assert_ok(manager.TransferLiteralToDevice(rig.stream.get(), value, buffer));
  rig.standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
  assert_fails(manager.TransferLiteralToDeviceAsync(rig.stream.get(), value, buffer), kInternal,
               "700");
  assert_fails(manager.TransferLiteralFromDevice(rig.stream.get(), buffer, &value), kInternal,
               "700");
  assert_fails(manager.ReadInfeed(rig.stream.get(), ArraysOf(buffer)), kInternal, "700");
  assert_fails(manager.TransferLiteralFromOutfeed(rig.executor, &value), kInternal, "700");
  rig.standin->reset();
}

} // namespace

int RunGpuTests() {
  const CMUnitTest tests[] = {
      rig_test(CopiesRunOnXlasStreamAndMemory),
      rig_test(ThunksNeitherWaitNorAllocate),
      rig_test(ManyDynamicSizesCostOneWait),
      rig_test(UnusableStreamsAreRefused),
      rig_test(ThunksFindOnlyFerry),
      rig_test(ADeviceFaultBecomesAStatus),
  };
  return cmocka_run_group_tests_name("gpu", tests, nullptr, nullptr);
}

} // namespace ferry::test
