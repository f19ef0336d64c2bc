// Random arrays of every type go through XLA's own PJRT client and through ferry's. Their shapes,
// device bytes and downloads must agree. FERRY_TEST_SEED changes them.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "xla/primitive_util.h"

#include "clients.h"

namespace ferry::test {
namespace {

constexpr int kArraysOfAType = 40;

std::vector<xla::PrimitiveType> EveryArrayType() {
  std::vector<xla::PrimitiveType> types;
  for (int type = xla::PrimitiveType_MIN; type <= xla::PrimitiveType_MAX; type++) {
    if (xla::PrimitiveType_IsValid(type) &&
        xla::primitive_util::IsArrayType(static_cast<xla::PrimitiveType>(type))) {
      types.push_back(static_cast<xla::PrimitiveType>(type));
    }
  }
  return types;
}

void FerryHasEveryTypeThatXlaHas(void **) {
  for (const xla::PrimitiveType type : EveryArrayType()) {
    const char *name = ferry_type_name(static_cast<ferry_type>(type));
    assert_same_text(name != nullptr ? name : "nothing",
                     xla::primitive_util::LowercasePrimitiveTypeName(type));
  }
}

// The bytes that have a meaning: the live elements, and the stored sizes.
std::string MeaningfulBytes(const PjrtBuffer &buffer, const xla::Shape &live) {
  const std::string bytes = Peek(MemoryOf(buffer));
  return bytes.substr(0, xla::ShapeUtil::ArraySize(live)) +
         bytes.substr(xla::ShapeUtil::ArraySize(buffer->on_device_shape()));
}

void CompareClients(const Pjrt &ours, const Pjrt &theirs, Random &random, const xla::Shape &shape) {
  const xla::Literal value = random.Literal(shape);
  xla::Layout layout =
      assert_ok(theirs->GetDefaultLayout(shape.element_type(), shape.dimensions()));
  *layout.mutable_minor_to_major() =
      *random.Relaid(shape).mutable_layout()->mutable_minor_to_major();
  absl::StrAppend(&failure_context, " in ", layout.ToString());
  const int64_t way = shape.is_dynamic() ? 0 : random.Below(3);
  auto put = [&](const Pjrt &client) {
    return way == 0 ? client.Put(value, &layout)
                    : client.PutArray(value,
                                      way == 1 ? Semantics::kImmutableOnlyDuringCall
                                               : Semantics::kImmutableUntilTransferCompletes,
                                      &layout);
  };

  const PjrtBuffer by_xla = put(theirs);
  const xla::Shape live = assert_ok(by_xla->logical_on_device_shape());
  const xla::Shape host = random.Relaid(xla::ShapeUtil::DeviceShapeToHostShape(live));
  const xla::Literal from_xla = Get(by_xla, host);
  assert_calls("");

  const PjrtBuffer by_ferry = put(ours);
  const std::string device_shape = TextOf(by_xla->on_device_shape());
  assert_same_text(TextOf(by_ferry->on_device_shape()), device_shape);
  assert_holds(absl::StartsWith(TakeCalls(), "upload " + device_shape));
  assert_holds(MeaningfulBytes(by_ferry, live) == MeaningfulBytes(by_xla, live));
  assert_same_text(TextOf(assert_ok(by_ferry->logical_on_device_shape())), TextOf(live));
  assert_calls(shape.is_dynamic() ? "read sizes " + device_shape : "");
  assert_same_text(Contents(Get(by_ferry, host)), Contents(from_xla));
  assert_calls("download " + device_shape);
  assert_same_text(Contents(from_xla), Contents(value));

  // On a GPU an upload to memory that a program may be using takes another way.
  if (rig.standin != nullptr) {
    void *compute = ours.state().compute_stream()->platform_specific_handle().stream;
    rig.standin->stall(compute);
    const PjrtBuffer behind = assert_ok(ours->BufferFromHostLiteral(value, ours.memory(), &layout));
    AwaitQueued(behind, ours.state().compute_stream());
    rig.standin->resume(compute);
    assert_ok(behind->GetReadyFuture().Await());
    assert_calls(
        absl::StrCat("upload ", device_shape, "; upload u8[", MemoryOf(behind).size(), "]{0}"));
    assert_holds(MeaningfulBytes(behind, live) == MeaningfulBytes(by_xla, live));
  }
}

void BothClientsAgree(void **) {
  WarmThePool();
  const Pjrt ours;
  const Pjrt theirs(kAllXlas);
  Random random(Seed());
  for (const xla::PrimitiveType type : EveryArrayType()) {
    for (int i = 0; i < kArraysOfAType; i++) {
      xla::Shape shape = random.Array();
      shape.set_element_type(type);
      failure_context = absl::StrCat("seed ", Seed(), ", ", TextOf(shape));
      CompareClients(ours, theirs, random, shape);
    }
  }
}

} // namespace

int RunPjrtDifferentialTests() {
  const CMUnitTest tests[] = {rig_test(FerryHasEveryTypeThatXlaHas), rig_test(BothClientsAgree)};
  return cmocka_run_group_tests_name("pjrt differential", tests, nullptr, nullptr);
}

} // namespace ferry::test
