// Each of the PJRT client's transfers: what it asks of ferry, and the bytes that result.
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "xla/pjrt/raw_buffer.h"

#include "clients.h"

namespace ferry::test {
namespace {

xla::Literal Matrix() {
  return Constant("u8[2,3]", "{{1,2,3},{4,5,6}}");
}

// Uploads in three ways, and downloads in two.
void TransferEveryWay(const Pjrt &client) {
  const xla::Literal value = Matrix();
  for (const PjrtBuffer &buffer :
       {client.Put(value), client.PutArray(value, Semantics::kImmutableOnlyDuringCall),
        client.PutArray(value, Semantics::kImmutableUntilTransferCompletes)}) {
    assert_same_text(Peek(MemoryOf(buffer)), "\1\2\3\4\5\6");
    for (const char *shape : {"u8[2,3]{1,0}", "u8[2,3]{0,1}"}) {
      assert_same_text(Contents(Get(buffer, ShapeOf(shape))), Contents(value));
    }
  }
}

void WithoutFerrysAllocatorNothingReachesFerry(void **) {
  for (const Parts parts : {kAllXlas, Parts{false, true, true}}) {
    const uint64_t before = PoolStats().acquisitions;
    TransferEveryWay(Pjrt(parts));
    assert_calls("");
    assert_int_equal(PoolStats().acquisitions, before);
  }
}

void TheCheckNamesEachMissingPart(void **) {
  auto lacks = [](Parts parts) { return std::string(CheckUsesFerry(*Pjrt(parts)).message()); };
  const std::string without = "the client was made without ferry::";
  assert_ok(CheckUsesFerry(*Pjrt()));
  assert_same_text(lacks({false, true, true}), without + "HostMemoryAllocator");
  assert_same_text(lacks({true, false, true}), without + "RawClient");
  assert_same_text(lacks({true, false, false}), without + "RawClient or ferry::PjRtClient");
}

void TheAllocatorAloneStagesXlasCopies(void **) {
  const Pjrt client({true, false, false});
  uint64_t before = PoolStats().acquisitions;
  TransferEveryWay(client);
  assert_true(PoolStats().acquisitions >= before + 9);

  const PjrtBuffer dynamic = client.Put(Bounded("u8[<=3,<=4]", Matrix()));
  before = PoolStats().acquisitions;
  char byte = 0;
  assert_ok(dynamic->logical_on_device_shape());
  assert_ok(dynamic->CopyRawToHost(&byte, 0, 1).Await());
  assert_int_equal(PoolStats().acquisitions, before + 2);
  assert_calls("");
}

void TheRawClientAloneMovesTheBytes(void **) {
  TransferEveryWay(Pjrt({true, true, false}));
  const std::string up = "upload u8[6]{0}; ";
  const std::string down = "download u8[6]{0}";
  assert_calls(
      absl::StrCat(up, up, up, down, "; ", down, "; ", down, "; ", down, "; ", down, "; ", down));
}

void FerryUploadsAndDownloads(void **) {
  const Pjrt client;
  const xla::Literal value = Matrix();
  const PjrtBuffer buffer = client.Put(value);
  assert_calls("upload u8[2,3]{1,0}");
  assert_same_text(Peek(MemoryOf(buffer)), "\1\2\3\4\5\6");
  assert_true(*assert_ok(buffer->ToLiteral().Await()) == value);
  assert_calls("download u8[2,3]{1,0}");
}

void FerryTransposes(void **) {
  const Pjrt client;
  const xla::Layout columns({0, 1});
  const PjrtBuffer buffer =
      client.PutArray(Matrix(), Semantics::kImmutableUntilTransferCompletes, &columns);
  assert_calls("upload u8[2,3]{0,1}");
  assert_same_text(Peek(MemoryOf(buffer)), "\1\4\2\5\3\6");
  assert_true(Get(buffer, ShapeOf("u8[2,3]{1,0}")) == Matrix());
  assert_calls("download u8[2,3]{0,1}");

  const char bytes[] = "\1\2\3\4\5\6";
  const int64_t backwards_and_repeated[] = {-2, 0};
  const PjrtBuffer odd = assert_ok(client->BufferFromHostBuffer(
      bytes + 5, xla::U8, {3, 2}, backwards_and_repeated, Semantics::kImmutableOnlyDuringCall,
      nullptr, client.memory(), nullptr));
  assert_ok(odd->GetReadyFuture().Await());
  assert_same_text(Peek(MemoryOf(odd)), "\6\6\4\4\2\2");
}

void FerryPacksInt4(void **) {
  const Pjrt client;
  const xla::Literal value = Constant("s4[3]", "{1,-2,3}");
  const PjrtBuffer buffer = client.Put(value);
  assert_calls("upload s4[3]{0:E(4)}");
  assert_same_text(Peek(MemoryOf(buffer)), "\xE1\x03");
  assert_true(Get(buffer, value.shape()) == value);
  assert_calls("download s4[3]{0:E(4)}");
}

void FerryReadsDynamicSizes(void **) {
  const Pjrt client;
  const xla::Literal value = Bounded("u8[<=3,<=4]", Matrix());
  const PjrtBuffer buffer = client.Put(value);
  assert_calls("upload u8[<=3,<=4]{1,0}");
  assert_same_text(Peek(MemoryOf(buffer)).substr(0, 6), "\1\2\3\4\5\6");
  assert_same_text(TextOf(assert_ok(buffer->logical_on_device_shape())), "u8[2,3]{1,0}");
  assert_calls("read sizes u8[<=3,<=4]{1,0}");
  assert_true(*assert_ok(buffer->ToLiteral().Await()) == Matrix());
  assert_calls("read sizes u8[<=3,<=4]{1,0}; download u8[<=3,<=4]{1,0}");

  // XLA's own client wants a literal of exactly the live sizes.
  assert_same_text(Contents(Get(buffer, value.shape())), Contents(value));
  assert_calls("download u8[<=3,<=4]{1,0}");
}

void ImpossibleSizesFailTheCallAndNotTheBuffer(void **) {
  const Pjrt client;
  const xla::Literal value = Bounded("u8[<=4]", Constant("u8[2]", "{7,8}"));
  const PjrtBuffer buffer = client.Put(value);
  const std::string intact = Peek(MemoryOf(buffer));
  for (const char *stored : {"\xFF\xFF\xFF\xFF", "\5\0\0\0"}) {
    Poke(MemoryOf(buffer), 4, std::string(stored, 4));
    assert_fails(buffer->logical_on_device_shape().status(), kInvalidArgument, "stored size");
    xla::Literal literal = Dirty(value.shape());
    assert_fails(buffer->ToLiteral(&literal).Await(), kInvalidArgument, "stored size");
  }
  Poke(MemoryOf(buffer), 0, intact);
  assert_same_text(Contents(Get(buffer, value.shape())), Contents(value));
}

void RawCopiesAndSlicesGoThroughFerry(void **) {
  const Pjrt client;
  const PjrtBuffer buffer = client.Put(Matrix());
  const xla::PjRtRawBufferRef raw =
      assert_ok(xla::PjRtRawBuffer::CreateRawAliasOfBuffer(buffer.get()));
  TakeCalls();
  assert_ok(assert_ok(raw->Slice(1, 4))->CopyRawHostToDevice("ab", 2, 2).Await());
  assert_ok(raw->CopyRawHostToDevice(nullptr, 6, 0).Await());
  std::string bytes(4, '?');
  assert_ok(buffer->CopyRawToHost(bytes.data(), 2, 4).Await());
  assert_same_text(bytes, "\3ab\6");
  assert_calls("upload u8[2]{0}; upload u8[0]{0}; download u8[4]{0}");

  for (const auto &[offset, size] : {std::pair{-1, 1}, {0, -1}, {3, 4}, {7, 0}}) {
    assert_fails(raw->CopyRawHostToDevice("abcd", offset, size).Await(), kInvalidArgument,
                 "does not fit a buffer of 6 bytes");
    assert_fails(raw->CopyRawDeviceToHost(bytes.data(), offset, size).Await(), kInvalidArgument,
                 "does not fit a buffer of 6 bytes");
  }
  assert_calls("");
}

void BuffersFilledLaterGoThroughFerry(void **) {
  const Pjrt client;
  const xla::Literal value = Matrix();
  const xla::PjRtClient::ShapeSpec spec = {xla::U8, {2, 3}};
  auto filler = assert_ok(
      client->CreateBuffersForAsyncHostToDevice({spec, spec}, std::nullopt, client.memory()));
  const PjrtBuffer from_literal = filler->RetrieveBuffer(0);
  assert_ok(filler->TransferLiteralToBuffer(0, value, [] {}));
  assert_ok(from_literal->GetReadyFuture().Await());
  assert_calls("upload u8[2,3]{1,0}");
  assert_same_text(Peek(MemoryOf(from_literal)), "\1\2\3\4\5\6");

  const PjrtBuffer from_bytes = filler->RetrieveBuffer(1);
  assert_ok(filler->TransferRawDataToBuffer(1, "abcdef", [] {}));
  assert_ok(from_bytes->GetReadyFuture().Await());
  assert_calls("upload u8[6]{0}");
  assert_same_text(Peek(MemoryOf(from_bytes)), "abcdef");
}

void BuffersOfEveryOriginGoThroughFerry(void **) {
  const Pjrt client;
  const xla::Literal value = Matrix();
  const PjrtBuffer owner = client.Put(value);
  std::vector<PjrtBuffer> buffers;
  buffers.push_back(assert_ok(client->CreateViewOfDeviceBuffer(
      MemoryOf(owner).opaque(), value.shape(), client.memory(), [] {}, std::nullopt)));
  buffers.push_back(assert_ok(client->BufferFromHostLiteral(value, client.memory(1), nullptr)));

  const xla::PjRtClient::ShapeSpec spec = {xla::U8, {2, 3}};
  auto filler =
      assert_ok(client->CreateBuffersForAsyncHostToDevice({spec}, std::nullopt, client.memory()));
  buffers.push_back(filler->RetrieveBuffer(0));
  assert_ok(filler->TransferLiteralToBuffer(0, value, [] {}));

  for (const PjrtBuffer &buffer : buffers) {
    assert_ok(buffer->GetReadyFuture().Await());
  }
  TakeCalls();
  for (const PjrtBuffer &buffer : buffers) {
    assert_true(Get(buffer, value.shape()) == value);
    assert_calls("download u8[2,3]{1,0}");
  }

  // XLA makes these without asking the client, so they have only ferry's raw buffer.
  const xla::Future<> now(absl::OkStatus());
  for (const PjrtBuffer &buffer : {assert_ok(buffers[1]->DonateWithControlDependency(now)),
                                   assert_ok(buffers[2]->Bitcast(xla::U8, {2, 3}, nullptr))}) {
    assert_true(Get(buffer, value.shape()) == value);
    assert_calls("download u8[6]{0}");
  }
}

void AnAliasIsReadOnceItHasMemory(void **) {
  const Pjrt client;
  const xla::Literal value = Matrix();
  auto [alias, fulfil] = assert_ok(client->CreateAliasBuffer(value.shape(), client.memory()));
  auto [failed, fail_it] = assert_ok(client->CreateAliasBuffer(value.shape(), client.memory()));
  xla::Literal result = Dirty(value.shape());
  const xla::Future<> download = alias->ToLiteral(&result);
  const xla::Future<> doomed = failed->ToLiteral(&result);
  std::move(fail_it)(absl::AbortedError("no memory came")).IgnoreError();
  assert_fails(doomed.Await(), kAborted, "no memory came");
  assert_false(download.IsReady());
  assert_calls("");

  assert_ok(std::move(fulfil)(client.Put(value).get()));
  assert_ok(download.Await());
  assert_true(result == value);
  assert_calls("upload u8[2,3]{1,0}; download u8[2,3]{1,0}");
}

void ALiteralMayComeLateOrNever(void **) {
  const Pjrt client;
  PjrtBuffer buffer = client.Put(Matrix());
  auto [supply, supplied] = xla::MakePromise<xla::MutableLiteralBase *>();
  const xla::Future<> download = buffer->LazyToLiteral([later = supplied] { return later; });
  assert_fails(buffer
                   ->LazyToLiteral([] {
                     return xla::Future<xla::MutableLiteralBase *>(absl::AbortedError("no room"));
                   })
                   .Await(),
               kAborted, "no room");

  // The download keeps the memory, which a new buffer would otherwise get.
  buffer.reset();
  const PjrtBuffer successor = client.Put(Dirty(Matrix().shape()));
  xla::Literal result = Dirty(Matrix().shape());
  supply.Set(&result);
  assert_ok(download.Await());
  assert_true(result == Matrix());
}

void ADonationWaitsForADownload(void **) {
  const Pjrt client;
  const PjrtBuffer buffer = client.Put(Matrix());
  auto [supply, supplied] = xla::MakePromise<xla::MutableLiteralBase *>();
  const xla::Future<> download = buffer->LazyToLiteral([later = supplied] { return later; });
  const PjrtBuffer successor = assert_ok(client->BufferFromHostBuffer(
      "abcdef", xla::U8, {2, 3}, std::nullopt, Semantics::kImmutableUntilTransferCompletes, nullptr,
      buffer.get(), nullptr));
  client.Put(Matrix()); // It is queued later on the same stream, and does not wait.
  assert_false(successor->GetReadyFuture().IsReady());

  xla::Literal result = Dirty(Matrix().shape());
  supply.Set(&result);
  assert_ok(download.Await());
  assert_true(result == Matrix());
  assert_ok(successor->GetReadyFuture().Await());
  assert_same_text(Peek(MemoryOf(successor)), "abcdef");
}

void ACopyToAnotherClientGoesThroughFerry(void **) {
  const Pjrt from;
  const Pjrt to;
  const xla::Layout columns({0, 1});
  const PjrtBuffer copy = assert_ok(from.Put(Matrix(), &columns)->CopyToMemorySpace(to.memory()));
  assert_ok(copy->GetReadyFuture().Await());
  assert_calls("upload u8[2,3]{0,1}; download u8[2,3]{0,1}; upload u8[2,3]{1,0}");
  assert_same_text(Peek(MemoryOf(copy)), "\1\2\3\4\5\6");
}

void ErrorsNameTheirCause(void **) {
  const Pjrt client;
  const PjrtBuffer buffer = client.Put(Matrix());
  for (const char *text : {"s8[2,3]", "u8[3,2]", "u8[6]", "(u8[2,3])", "token[]"}) {
    failure_context = text;
    xla::Literal wrong = Dirty(ShapeOf(text));
    assert_fails(buffer->ToLiteral(&wrong).Await(), kInvalidArgument, "u8[2,3]");
  }
  assert_fails(buffer->ToLiteral(nullptr).Await(), kInvalidArgument, "null");
  assert_true(Get(buffer, Matrix().shape()) == Matrix());

  const int64_t one_stride[] = {1};
  assert_fails(client
                   ->BufferFromHostBuffer("abcd", xla::U8, {2, 2}, one_stride,
                                          Semantics::kImmutableOnlyDuringCall, nullptr,
                                          client.memory(), nullptr)
                   .status(),
               kInvalidArgument, "2 dimensions has 1 strides");
  assert_fails(client
                   ->BufferFromHostBuffer(nullptr, xla::U8, {1 << 20}, std::nullopt,
                                          Semantics::kImmutableUntilTransferCompletes, nullptr,
                                          client.memory(), nullptr)
                   .status(),
               kInvalidArgument, "data is null");

  const xla::Shape dynamic = ShapeOf("u8[<=4]");
  xla::Literal literal = Dirty(dynamic);
  auto [broken, fulfil] = assert_ok(client->CreateAliasBuffer(dynamic, client.memory()));
  std::move(fulfil)(absl::AbortedError("an earlier program")).IgnoreError();
  assert_fails(broken->ToLiteral(&literal).Await(), kAborted, "an earlier program");
  assert_fails(broken->logical_on_device_shape().status(), kAborted, "an earlier program");

  buffer->Delete();
  assert_fails(buffer->ToLiteral(&literal).Await(), kInvalidArgument, "deleted");
}

void TheSourceIsReturnedOnce(void **) {
  const Pjrt client;
  // On the host platform XLA would keep a source that it may share, if that is aligned.
  const Semantics lent = rig.standin != nullptr ? Semantics::kImmutableZeroCopy
                                                : Semantics::kImmutableUntilTransferCompletes;
  for (const Semantics semantics : {Semantics::kImmutableOnlyDuringCall, lent}) {
    for (const int64_t size : {0, 5, 20 << 20}) {
      std::string source(size, 'a');
      absl::Notification returned; // A second notification would abort.
      auto spoil = [&] {
        source.assign(source.size(), 'z');
        returned.Notify();
      };
      const PjrtBuffer buffer =
          assert_ok(client->BufferFromHostBuffer(source.data(), xla::U8, {size}, std::nullopt,
                                                 semantics, spoil, client.memory(), nullptr));
      assert_true(semantics != Semantics::kImmutableOnlyDuringCall || returned.HasBeenNotified());
      assert_ok(buffer->GetReadyFuture().Await());
      assert_true(returned.HasBeenNotified());
      assert_true(Peek(MemoryOf(buffer)) == std::string(size, 'a'));
    }
  }
}

// Tail padding stands for all that ferry's shapes lack.
void XlaConvertsWhatFerryCannot(void **) {
  const Pjrt client;
  const xla::Literal value = Matrix();
  const xla::Shape padded = ShapeOf("u8[2,3]{1,0:L(8)}");
  const xla::PjRtRawBufferRef raw =
      assert_ok(client->AllocateRawBuffer(client.memory(), 6, true, {}));
  const xla::PjRtDeviceEventRef uploaded = assert_ok(
      client->LinearizeInto(value, padded, Semantics::kImmutableUntilTransferCompletes, raw));
  const PjrtBuffer buffer =
      assert_ok(client->DefineBuffer(padded, client.memory(), raw, {uploaded}));
  assert_true(Get(buffer, value.shape()) == value);
  assert_calls("upload u8[6]{0}; download u8[6]{0}");

  const xla::Literal token = Dirty(ShapeOf("token[]"));
  assert_true(Get(client.Put(token), token.shape()) == token);
  assert_calls("");
}

} // namespace

int RunPjrtTests() {
  const CMUnitTest tests[] = {
      rig_test(WithoutFerrysAllocatorNothingReachesFerry),
      rig_test(TheCheckNamesEachMissingPart),
      rig_test(TheAllocatorAloneStagesXlasCopies),
      rig_test(TheRawClientAloneMovesTheBytes),
      rig_test(FerryUploadsAndDownloads),
      rig_test(FerryTransposes),
      rig_test(FerryPacksInt4),
      rig_test(FerryReadsDynamicSizes),
      rig_test(ImpossibleSizesFailTheCallAndNotTheBuffer),
      rig_test(RawCopiesAndSlicesGoThroughFerry),
      rig_test(BuffersFilledLaterGoThroughFerry),
      rig_test(BuffersOfEveryOriginGoThroughFerry),
      rig_test(AnAliasIsReadOnceItHasMemory),
      rig_test(ALiteralMayComeLateOrNever),
      rig_test(ADonationWaitsForADownload),
      rig_test(ACopyToAnotherClientGoesThroughFerry),
      rig_test(ErrorsNameTheirCause),
      rig_test(TheSourceIsReturnedOnce),
      rig_test(XlaConvertsWhatFerryCannot),
  };
  return cmocka_run_group_tests_name("pjrt", tests, nullptr, nullptr);
}

} // namespace ferry::test
