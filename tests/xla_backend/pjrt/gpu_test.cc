// What only a stand-in driver can show of the PJRT client: who moves the bytes, and in what order.
#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "xla/pjrt/device_event_utils.h"
#include "xla/pjrt/host_memory_spaces.h"
#include "xla/pjrt/se/se_raw_buffer.h"

#include "clients.h"

namespace ferry::test {
namespace {

constexpr int64_t kLargerThanThePipeline = 64 << 20;

void *HandleOf(se::Stream *stream) {
  return stream->platform_specific_handle().stream;
}

// The driver counts ferry's copies and not XLA's.
void EveryByteCrossesOnceFromBoundedPinnedMemory(void **) {
  TransferManager manager(rig.platform);
  const Pjrt client(kAllFerrys, &manager);
  const xla::Literal value = Random(1).Literal(ShapeOf("u16[4096,8192]{0,1}"));
  rig.standin->clear_counters();
  const xla::Literal result = Get(client.Put(value), value.shape());
  assert_true(result.data<uint16_t>() == value.data<uint16_t>());

  const standin_counters counters = rig.standin->counters();
  assert_int_equal(counters.bytes[STANDIN_HOST_TO_DEVICE], kLargerThanThePipeline);
  assert_int_equal(counters.bytes[STANDIN_DEVICE_TO_HOST], kLargerThanThePipeline);
  assert_int_equal(counters.pageable_copies, 0);
  assert_true(PoolStats(manager).peak_in_use_bytes <= kLargerThanThePipeline / 2);
}

void OnlyTheLivePartOfADynamicArrayCrosses(void **) {
  const Pjrt client;
  const xla::Literal value = Bounded("s32[<=1000000]", Constant("s32[3]", "{1,2,3}"));
  rig.standin->clear_counters();
  const PjrtBuffer buffer = client.Put(value);
  assert_int_equal(rig.standin->counters().bytes[STANDIN_HOST_TO_DEVICE], 12 + 4);
  assert_ok(buffer->logical_on_device_shape());
  assert_int_equal(rig.standin->counters().bytes[STANDIN_DEVICE_TO_HOST], 4);
}

void PinnedMemoryIsCopiedInPlace(void **) {
  constexpr int64_t kBytes = 1 << 20;
  const Pjrt client;
  const auto pinned = client->GetHostMemoryAllocator()->Allocate(kBytes);
  std::memset(pinned.get(), 7, kBytes);
  rig.standin->clear_counters();
  const PjrtBuffer buffer = assert_ok(client->BufferFromHostBuffer(
      pinned.get(), xla::U8, {kBytes}, std::nullopt, Semantics::kImmutableUntilTransferCompletes,
      nullptr, client.memory(), nullptr));
  assert_ok(buffer->GetReadyFuture().Await());

  std::vector<standin_entry> log(STANDIN_LOG_ENTRIES);
  log.resize(rig.standin->read_log(log.data(), log.size()));
  const auto copy = std::find_if(log.begin(), log.end(), [](const standin_entry &entry) {
    return entry.what == STANDIN_COPY_QUEUED;
  });
  assert_true(copy != log.end());
  assert_ptr_equal(copy->source, pinned.get());
  assert_ptr_equal(copy->stream, HandleOf(client.state().host_to_device_stream()));
}

// XLA's allocator hands out memory that a queued program is still using. Here a kernel fills it
// after the uploads have begun, and must lose to each of them.
void AnUploadWaitsForTheMemoryButItsCallerDoesNot(void **) {
  WarmThePool();
  const Pjrt client;
  void *compute = HandleOf(client.state().compute_stream());
  for (const Semantics semantics :
       {Semantics::kImmutableOnlyDuringCall, Semantics::kImmutableUntilTransferCompletes}) {
    for (const int64_t size : {int64_t{4}, kLargerThanThePipeline}) {
      std::string source(size, 'a');
      DeviceAddress memory = rig.executor->Allocate(size);
      auto scribble = [](void *, const void *, void *output) { std::memcpy(output, "zzzz", 4); };
      const standin_kernel kernel = {scribble, nullptr, nullptr, 0, memory.opaque(), 4};
      rig.standin->stall(compute);
      rig.standin->launch(compute, &kernel);
      const xla::PjRtRawBufferRef raw =
          assert_ok(client.raw_client().AllocateRawBufferForExecute(client.memory(), size, false));
      xla::RawSEDeviceMemory::ConstructDelayed(
          raw->down_cast<xla::PjRtStreamExecutorRawBuffer>()->device_buffer(), memory,
          &client.state(), client.raw_client().allocator());

      const xla::PjRtDeviceEventRef uploaded = assert_ok(client->LinearizeHostBufferInto(
          source.data(), xla::U8, {size}, std::nullopt, semantics, nullptr,
          xla::ShapeUtil::MakeShape(xla::U8, {size}), raw));
      if (semantics == Semantics::kImmutableOnlyDuringCall) {
        source.assign(size, 'b');
      }
      assert_false(uploaded.async_value()->IsAvailable());
      rig.standin->resume(compute);
      xla::BlockUntilReady(uploaded);
      assert_ok(xla::GetErrors({uploaded}));
      rig.standin->synchronize(compute);
      assert_true(Peek(memory) == std::string(size, 'a'));
    }
  }
}

// It would hang if the upload waited for the
// device.
void AProgramCanBeQueuedBehindAnUploadThatHasNotRun(void **) {
  WarmThePool();
  const Pjrt client;
  se::Stream *compute = client.state().compute_stream();
  DeviceAddress output = rig.executor->Allocate(4);
  for (const int64_t size : {int64_t{4}, int64_t{1000000}, kLargerThanThePipeline}) {
    const std::string source(size, static_cast<char>('a' + size % 7));
    rig.standin->stall(HandleOf(compute));
    absl::Notification returned;
    const PjrtBuffer buffer = assert_ok(client->BufferFromHostBuffer(
        source.data(), xla::U8, {size}, std::nullopt, Semantics::kImmutableUntilTransferCompletes,
        [&] { returned.Notify(); }, client.memory(), nullptr));
    AwaitQueued(buffer, compute);
    assert_true(returned.HasBeenNotified());
    const standin_kernel copy = {nullptr, nullptr,         MemoryOf(buffer).opaque(),
                                 4,       output.opaque(), 4};
    rig.standin->launch(HandleOf(compute), &copy);
    rig.standin->resume(HandleOf(compute));
    rig.standin->synchronize(HandleOf(compute));
    assert_same_text(Peek(output), source.substr(0, 4));
    assert_ok(buffer->GetReadyFuture().Await());
  }
  rig.executor->Deallocate(&output);
}

void AQueuedUploadKeepsItsMemoryAndItsPinnedSource(void **) {
  WarmThePool();
  const Pjrt client;
  const auto pinned = client->GetHostMemoryAllocator()->Allocate(32 << 10);
  DeviceAddress memory = rig.executor->Allocate(32 << 10);
  absl::Notification freed;
  absl::Notification returned;
  xla::PjRtRawBufferRef raw = assert_ok(client->ImportForeignMemory(
      memory.opaque(), [&] { freed.Notify(); }, memory.size(), client.memory(), true));
  void *stream = HandleOf(client.state().host_to_device_stream());
  rig.standin->stall(stream);
  const xla::PjRtDeviceEventRef uploaded = assert_ok(client->LinearizeHostBufferInto(
      pinned.get(), xla::U8, {32 << 10}, std::nullopt, Semantics::kImmutableUntilTransferCompletes,
      [&] { returned.Notify(); }, ShapeOf("u8[32768]"), std::move(raw)));
  const bool let_go_early = freed.HasBeenNotified() || returned.HasBeenNotified();
  rig.standin->resume(stream);
  xla::BlockUntilReady(uploaded);
  assert_false(let_go_early);
  assert_true(returned.HasBeenNotified());
  freed.WaitForNotification();
  rig.executor->Deallocate(&memory);
}

// It would hang if it waited for the stalled program, which may itself be waiting for the host.
void AnUploadDoesNotWaitForALaterProgram(void **) {
  WarmThePool();
  const Pjrt client;
  auto [allow, allowed] = xla::MakePromise<>();
  const xla::PjRtRawBufferRef raw =
      assert_ok(client->AllocateRawBuffer(client.memory(), 4, true, {}));
  const xla::PjRtDeviceEventRef uploaded = assert_ok(raw->CopyRawHostToDeviceAndReturnEvent(
      "abcd", 0, 4, {assert_ok(client->CreateDeviceEvent(client.memory(), allowed))}));
  void *compute = HandleOf(client.state().compute_stream());
  rig.standin->stall(compute);
  allow.Set();
  xla::BlockUntilReady(uploaded);
  rig.standin->resume(compute);
  assert_same_text(Peek(DeviceAddress(raw->OpaqueDeviceMemoryDataPointer(), 4)), "abcd");
}

void PinnedHostBuffersStayXlas(void **) {
  TransferManager manager(rig.platform);
  const Pjrt client(kAllFerrys, &manager);
  xla::PjRtMemorySpace *pinned_host =
      assert_ok(client->devices()[0]->memory_space_by_kind(xla::PinnedHostMemorySpace::kKind));
  const xla::Literal value = Constant("s32[3]", "{1,2,3}");
  const PjrtBuffer buffer = assert_ok(client->BufferFromHostLiteral(value, pinned_host, nullptr));
  assert_ok(buffer->GetReadyFuture().Await());
  assert_int_equal(PoolStats(manager).acquisitions, 0);
  assert_memory_equal(MemoryOf(buffer).opaque(), value.untyped_data(), 12);
  assert_true(Get(buffer, value.shape()) == value);
  assert_calls("");
}

// A fault lasts, so this gets a manager of its own.
void ADeviceFaultFailsEveryTransfer(void **) {
  TransferManager manager(rig.platform);
  const Pjrt client(kAllFerrys, &manager);
  xla::Literal value = Bounded("u8[<=4]", Constant("u8[2]", "{7,8}"));
  const PjrtBuffer buffer = client.Put(value);
  rig.standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
  assert_fails(buffer->ToLiteral(&value).Await(), kInternal, "700");
  assert_fails(buffer->logical_on_device_shape().status(), kInternal, "700");
  assert_fails(buffer->CopyRawToHost(value.untyped_data(), 0, 2).Await(), kInternal, "700");

  absl::Notification returned;
  const PjrtBuffer doomed = assert_ok(client->BufferFromHostBuffer(
      "abcd", xla::U8, {4}, std::nullopt, Semantics::kImmutableUntilTransferCompletes,
      [&] { returned.Notify(); }, client.memory(), nullptr));
  assert_fails(doomed->GetReadyFuture().Await(), kInternal, "700");
  returned.WaitForNotification();
  rig.standin->reset();
}

} // namespace

int RunPjrtGpuTests() {
  const CMUnitTest tests[] = {
      rig_test(EveryByteCrossesOnceFromBoundedPinnedMemory),
      rig_test(OnlyTheLivePartOfADynamicArrayCrosses),
      rig_test(PinnedMemoryIsCopiedInPlace),
      rig_test(AnUploadWaitsForTheMemoryButItsCallerDoesNot),
      rig_test(AProgramCanBeQueuedBehindAnUploadThatHasNotRun),
      rig_test(AQueuedUploadKeepsItsMemoryAndItsPinnedSource),
      rig_test(AnUploadDoesNotWaitForALaterProgram),
      rig_test(PinnedHostBuffersStayXlas),
      rig_test(ADeviceFaultFailsEveryTransfer),
  };
  return cmocka_run_group_tests_name("pjrt gpu", tests, nullptr, nullptr);
}

} // namespace ferry::test
