// Literals, sizes and index tables. The same calls must give the same results on every platform.
#include <thread>
#include <vector>

#include "rig.h"

namespace ferry::test {
namespace {

constexpr const char *kMixedTree =
    "(f32[3,5]{0,1}, (s4[<=7,3]{0,1}, token[], ()), pred[0], (((c128[<=4]))), u1[11], s1[<=9])";

std::string Int32Bytes(int32_t value) {
  return {reinterpret_cast<const char *>(&value), sizeof value};
}

void ATreeComesBackInAnyLayout(void **) {
  Random random(1);
  const xla::Literal value = random.Literal(ShapeOf(kMixedTree));
  const xla::ScopedShapedBuffer buffer = Upload(value);
  assert_same_text(Contents(Download(buffer)), Contents(value));

  xla::Literal row_major = Dirty(rig.ferry->ChooseGoodInfeedLayout(value.shape()));
  assert_ok(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer, &row_major));
  assert_same_text(Contents(row_major), Contents(value));
}

void ValuesLargerThanThePipelineComeBack(void **) {
  xla::Literal value = Random(2).Literal(ShapeOf("(u8[40000000], u8[<=9000000])"));
  value.SetDynamicSize(0, {1}, 9000000);
  const xla::ScopedShapedBuffer buffer = Upload(value);
  // XLA's own comparison takes seconds at this size.
  auto is_the_value = [&](const xla::Literal &result) {
    return result.data<uint8_t>({0}) == value.data<uint8_t>({0}) &&
           result.data<uint8_t>({1}) == value.data<uint8_t>({1}) &&
           LiveSizes(result, {1}) == LiveSizes(value, {1});
  };
  assert_true(is_the_value(Download(buffer)));

  xla::Literal early = Dirty(value.shape());
  assert_ok(EarlyDownload(buffer, &early).Await());
  assert_true(is_the_value(early));
}

void ADynamicLiteralIsCompactedOnTheDevice(void **) {
  const xla::Literal value = Constant("u8[2,3]", "{{1,2,3},{4,5,6}}");
  const xla::ScopedShapedBuffer buffer = Upload(Bounded("u8[<=3,<=4]{0,1}", value));
  const std::string bytes = Peek(buffer.root_buffer());
  assert_same_text(bytes.substr(0, 6), "\1\4\2\5\3\6");
  assert_same_text(bytes.substr(12), Int32Bytes(2) + Int32Bytes(3));
}

void AStaticLiteralServesForADynamicBuffer(void **) {
  const xla::Literal value = Constant("s16[2,2]", "{{1,2},{3,4}}");
  const xla::ScopedShapedBuffer buffer = Allocate(ShapeOf("s16[<=5,<=3]{0,1}"));
  assert_ok(rig.ferry->TransferLiteralToDevice(rig.stream.get(), value, buffer));

  for (se::Stream *stream : {rig.stream.get(), static_cast<se::Stream *>(nullptr)}) {
    xla::Shape live = buffer.on_device_shape();
    assert_ok(rig.ferry->ReadDynamicShapes(stream, &buffer, &live));
    assert_same_text(TextOf(live), "s16[2,2]{0,1}");
  }
  xla::Literal exact = Dirty(value.shape());
  assert_ok(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer, &exact));
  assert_same_text(Contents(exact), Contents(value));

  xla::Literal roomy = Dirty(ShapeOf("s16[5,2]"));
  assert_fails(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer, &roomy),
               kInvalidArgument, "[2,2]", "s16[5,2]", "dimension 0 is not dynamic");
  xla::Literal cramped = Dirty(ShapeOf("s16[<=1,2]"));
  assert_fails(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer, &cramped),
               kInvalidArgument, "s16[2,2]", "s16[1,2]");
}

void ImpossibleStoredSizesAreErrors(void **) {
  const xla::ScopedShapedBuffer buffer = Upload(Dirty(ShapeOf("f32[<=4,2]")));
  const std::pair<int32_t, int32_t> stored_sizes[] = {{-1, 2}, {5, 2}, {4, 1}};
  for (const auto &[rows, columns] : stored_sizes) {
    Poke(buffer.root_buffer(), 32, Int32Bytes(rows) + Int32Bytes(columns));
    xla::Shape shape = buffer.on_device_shape();
    const absl::Status status = rig.ferry->ReadDynamicShapes(rig.stream.get(), &buffer, &shape);
    assert_fails(status, kInvalidArgument, "stored size", "f32[<=4,2]");
    assert_same_text(TextOf(shape), TextOf(buffer.on_device_shape()));

    xla::Literal literal = Dirty(shape);
    assert_fails(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer, &literal),
                 kInvalidArgument, "stored size", "f32[<=4,2]");
    assert_fails(EarlyDownload(buffer, &literal).Await(), kInvalidArgument, "stored size",
                 "f32[<=4,2]");
    assert_same_text(Contents(literal), Contents(Dirty(shape)));
  }
}

void AMismatchIsReportedAtOnceAndMovesNothing(void **) {
  const xla::Literal value = Random(3).Literal(ShapeOf("(f32[2,3], (s32[<=4]))"));
  const xla::ScopedShapedBuffer buffer = Upload(value);
  for (const char *text : {"(s32[2,3], (s32[4]))", "(f32[3,2], (s32[4]))", "(f32[6], (s32[4]))",
                           "(f32[2,3], (s32[5]))", "(f32[2,3], s32[4])", "(f32[2,3])", "f32[]"}) {
    failure_context = text;
    xla::Literal wrong = Dirty(ShapeOf(text));
    assert_fails(rig.ferry->TransferLiteralToDeviceAsync(rig.stream.get(), wrong, buffer),
                 kInvalidArgument, "does not match", "(f32[2,3], (s32[<=4]))");
    assert_fails(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer, &wrong),
                 kInvalidArgument, "[");
    assert_fails(EarlyDownload(buffer, &wrong).Await(), kInvalidArgument, "[");
  }
  assert_same_text(Contents(Download(buffer)), Contents(value));
}

void MalformedLiteralsAreRefused(void **) {
  const xla::ScopedShapedBuffer packed = Allocate(ShapeOf("(s4[100]{0:E(4)})"));
  char nibbles[50] = {};
  char *leaves[] = {nibbles};
  xla::MutableBorrowingLiteral half_sized(absl::MakeSpan(leaves), packed.on_device_shape());
  assert_fails(rig.ferry->TransferLiteralToDevice(rig.stream.get(), half_sized, packed),
               kInvalidArgument, "E(4)", "whole bytes");
  assert_fails(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), packed, half_sized),
               kInvalidArgument, "E(4)", "whole bytes");

  // A borrowed dynamic literal keeps its size behind its elements.
  const xla::ScopedShapedBuffer roomy = Allocate(ShapeOf("s32[<=8]"));
  for (const int32_t size : {-1, 3}) {
    const int32_t memory[] = {7, 7, size};
    const xla::BorrowingLiteral literal(reinterpret_cast<const char *>(memory),
                                        ShapeOf("s32[<=2]"));
    assert_fails(rig.ferry->TransferLiteralToDevice(rig.stream.get(), literal, roomy),
                 kInvalidArgument, "impossible size");
  }
}

void NullOrShortMemoryIsRefused(void **) {
  const xla::Literal value = Dirty(ShapeOf("f32[<=4]"));
  const xla::ScopedShapedBuffer whole = Upload(value);
  xla::ShapedBuffer buffer(value.shape(), 0);
  xla::Shape shape = value.shape();
  assert_fails(rig.ferry->TransferLiteralToDevice(rig.stream.get(), value, buffer),
               kInvalidArgument, "is null");
  buffer.set_buffer(whole.root_buffer().GetByteSlice(0, 16), {});
  assert_fails(rig.ferry->ReadDynamicShapes(rig.stream.get(), &buffer, &shape), kInvalidArgument,
               "has 16 bytes but needs 20");
  assert_fails(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer).status(),
               kInvalidArgument, "has 16 bytes but needs 20");

  xla::Shape tuple = ShapeOf("(f32[<=4])");
  assert_fails(rig.ferry->ReadDynamicShapes(rig.stream.get(), &whole, &tuple), kInvalidArgument,
               "tuples differ");
  assert_fails(rig.ferry->ReadDynamicShapes(rig.stream.get(), nullptr, &shape), kInvalidArgument,
               "needs a buffer");
  assert_fails(rig.ferry->TransferLiteralToDeviceAsync(nullptr, value, whole), kInvalidArgument,
               "stream is null");
}

void EachStreamServesItsOwnDevice(void **) {
  const xla::Literal value = Constant("s32[3]", "{1,2,3}");
  const std::unique_ptr<se::Stream> stream = CreateStreamOnSecondDevice();
  assert_fails(rig.ferry->TransferLiteralToDevice(stream.get(), value, Upload(value)),
               kInvalidArgument, "buffer is on device 0", "stream is on device 1");

  DeviceAddress memory = stream->parent()->Allocate(12);
  assert_ok(rig.ferry->TransferArrayToDevice(stream.get(), value, memory));
  assert_true(assert_ok(rig.ferry->TransferArrayFromDevice(stream.get(), value.shape(), memory)) ==
              value);
  stream->parent()->Deallocate(&memory);
}

void IndexTablesHoldTheChildrensAddresses(void **) {
  xla::ScopedShapedBuffer buffer = Allocate(ShapeOf("(f32[2], (s8[3], token[]), ())"));
  const std::string root = TableOf({buffer.buffer({0}), buffer.buffer({1}), buffer.buffer({2})});
  const std::string unwritten = Peek(buffer.buffer({1}));
  assert_ok(rig.ferry->WriteRootTupleIndexTable(rig.stream.get(), buffer));
  assert_true(Peek(buffer.root_buffer()) == root);
  assert_true(Peek(buffer.buffer({1})) == unwritten);
  assert_ok(rig.ferry->WriteTupleIndexTables(rig.stream.get(), buffer));
  assert_true(Peek(buffer.buffer({1})) == TableOf({buffer.buffer({1, 0}), buffer.buffer({1, 1})}));

  auto write = [&](const char *shape, DeviceAddress *region) {
    return rig.ferry->WriteSingleTupleIndexTable(rig.stream.get(), {buffer.buffer({0})},
                                                 ShapeOf(shape), region);
  };
  DeviceAddress short_table = buffer.root_buffer().GetByteSlice(0, 4);
  assert_fails(write("(f32[2])", &short_table), kInvalidArgument, "has 4 bytes but needs 8");
  assert_fails(write("(f32[2], f32[2])", &short_table), kInvalidArgument, "not a tuple of 1");
  assert_fails(write("(f32[2])", nullptr), kInvalidArgument, "region is null");
}

void TransfersQueueBehindRunningWork(void **) {
  SkipUnlessStreamsQueue();
  Random random(4);
  const xla::Literal first = random.Literal(ShapeOf(kMixedTree));
  const xla::Literal second = random.Literal(first.shape());
  const xla::Literal third = random.Literal(first.shape());
  xla::Literal before = Dirty(first.shape());
  xla::Literal after = Dirty(first.shape());
  const xla::ScopedShapedBuffer untouched = Upload(first);
  const xla::ScopedShapedBuffer buffer = Upload(first);

  Stall stall;
  assert_ok(rig.ferry->TransferLiteralToDeviceAsync(rig.stream.get(), second, buffer));
  assert_ok(rig.ferry->WriteTupleIndexTablesAsync(rig.stream.get(), buffer));
  assert_ok(rig.ferry->TransferLiteralToDeviceAsync(rig.stream.get(), third, buffer));
  EarlyDownload of_untouched(untouched, &before);
  EarlyDownload of_buffer(buffer, &after);
  assert_false(of_untouched.IsDone() || of_buffer.IsDone());
  stall.Resume();

  assert_ok(of_untouched.Await());
  assert_ok(of_buffer.Await());
  assert_same_text(Contents(before), Contents(first));
  assert_same_text(Contents(after), Contents(third));
}

void ADownloadEndsOnTheCallersThreadByDefault(void **) {
  const xla::Literal value = Constant("s32[2]", "{5,6}");
  const xla::ScopedShapedBuffer buffer = Allocate(value.shape());
  xla::Literal result = Dirty(value.shape());
  std::vector<std::thread::id> calls;
  assert_ok(rig.ferry->TransferLiteralToDeviceAsync(rig.stream.get(), value, buffer));
  rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer, &result,
                                       [&](const absl::Status &status) {
                                         assert_ok(status);
                                         calls.push_back(std::this_thread::get_id());
                                       });
  assert_true(calls == std::vector{std::this_thread::get_id()});
  assert_true(result == value);
}

void ThreadsShareAManagerFromItsFirstUse(void **) {
  constexpr int kThreads = 4;
  TransferManager manager(rig.platform);
  std::vector<xla::Literal> values;
  std::vector<xla::ScopedShapedBuffer> buffers;
  for (int i = 0; i < kThreads; i++) {
    values.push_back(Random(i).Literal(ShapeOf(kMixedTree)));
    buffers.push_back(Allocate(manager.HostShapeToDeviceShape(values[i].shape())));
  }
  absl::StatusOr<xla::Literal> results[kThreads];
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; i++) {
    threads.emplace_back([&, i] {
      const absl::Status status =
          manager.TransferLiteralToDevice(rig.stream.get(), values[i], buffers[i]);
      results[i] =
          status.ok() ? manager.TransferLiteralFromDevice(rig.stream.get(), buffers[i]) : status;
    });
  }
  for (std::thread &thread : threads) {
    thread.join();
  }
  for (int i = 0; i < kThreads; i++) {
    assert_same_text(Contents(assert_ok(std::move(results[i]))), Contents(values[i]));
  }
}

} // namespace

int RunTransferTests() {
  const CMUnitTest tests[] = {
      rig_test(ATreeComesBackInAnyLayout),
      rig_test(ValuesLargerThanThePipelineComeBack),
      rig_test(ADynamicLiteralIsCompactedOnTheDevice),
      rig_test(AStaticLiteralServesForADynamicBuffer),
      rig_test(ImpossibleStoredSizesAreErrors),
      rig_test(AMismatchIsReportedAtOnceAndMovesNothing),
      rig_test(MalformedLiteralsAreRefused),
      rig_test(NullOrShortMemoryIsRefused),
      rig_test(EachStreamServesItsOwnDevice),
      rig_test(IndexTablesHoldTheChildrensAddresses),
      rig_test(TransfersQueueBehindRunningWork),
      rig_test(ADownloadEndsOnTheCallersThreadByDefault),
      rig_test(ThreadsShareAManagerFromItsFirstUse),
  };
  return cmocka_run_group_tests_name("transfers", tests, nullptr, nullptr);
}

} // namespace ferry::test
