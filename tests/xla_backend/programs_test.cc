// LocalClient runs compiled programs with ferry as its transfer manager. Each one computes on its
// input, so an upload and a download that are wrong in the same way do not cancel out.
#include "program.h"

#include "rig.h"

namespace ferry::test {
namespace {

void Arrays(void **) {
  Program program(R"(
    a = f32[2,3] parameter(0)
    b = f32[3] parameter(1)
    ROOT product = f32[2] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0})");
  const xla::Literal a = Constant("f32[2,3]", "{{1,2,3},{4,5,6}}");
  const xla::Literal b = Constant("f32[3]", "{100,10,1}");
  assert_same_text(Contents(program.Call({&a, &b})), Contents(Constant("f32[2]", "{123,456}")));
}

// The program finds each element through the index tables that ferry wrote.
void NestedTuples(void **) {
  Program program(R"(
    tree = (s32[2], (pred[2], (s32[2])), (), f32[0]) parameter(0)
    a = s32[2] get-tuple-element(tree), index=0
    inner = (pred[2], (s32[2])) get-tuple-element(tree), index=1
    mask = pred[2] get-tuple-element(inner), index=0
    innermost = (s32[2]) get-tuple-element(inner), index=1
    b = s32[2] get-tuple-element(innermost), index=0
    chosen = s32[2] select(mask, a, b)
    sum = s32[2] add(a, b)
    pair = (s32[2], s32[2]) tuple(chosen, sum)
    flipped = pred[2] not(mask)
    ROOT result = ((s32[2], s32[2]), pred[2]) tuple(pair, flipped))");
  const xla::Literal tree =
      Constant("(s32[2], (pred[2], (s32[2])), (), f32[0])", "({1,2}, ({1,0}, ({30,40})), (), {})");
  assert_same_text(Contents(program.Call({&tree})),
                   Contents(Constant("((s32[2], s32[2]), pred[2])", "(({1,40}, {31,42}), {0,1})")));
}

void Layouts(void **) {
  Program program(R"(
    a = s16[2,2,3]{0,2,1} parameter(0)
    columns = s16[2,2,3] iota(), iota_dimension=2
    ROOT sum = s16[2,2,3]{1,0,2} add(a, columns))");
  const char *value = "{{{10,20,30},{40,50,60}},{{70,80,90},{100,110,120}}}";
  const std::string expected =
      Contents(Constant("s16[2,2,3]", "{{{10,21,32},{40,51,62}},{{70,81,92},{100,111,122}}}"));
  const xla::Literal as_compiled = Constant("s16[2,2,3]{0,2,1}", value);
  const xla::Literal result = program.Call({&as_compiled});
  assert_same_text(TextOf(result.shape()), "s16[2,2,3]{1,0,2}");
  assert_same_text(Contents(result), expected);

  // With row-major literals on both sides, ferry does the relayout.
  const xla::ScopedShapedBuffer input = Allocate(as_compiled.shape());
  xla::Literal row_major = Constant("s16[2,2,3]", value);
  assert_ok(rig.ferry->TransferLiteralToDevice(rig.stream.get(), row_major, input));
  assert_ok(
      rig.ferry->TransferLiteralFromDevice(rig.stream.get(), program.Run({&input}), &row_major));
  assert_same_text(Contents(row_major), expected);
}

// The compiler adds E(n) to the parameters, and LocalClient refuses an argument without it.
void SubbyteParameters(void **) {
  Program program(R"(
    a = s4[7] parameter(0)
    pair = (u4[3,3]{0,1}, u2[5]) parameter(1)
    b = u4[3,3]{0,1} get-tuple-element(pair), index=0
    c = u2[5] get-tuple-element(pair), index=1
    wide_a = s8[7] convert(a)
    wide_b = s8[3,3] convert(b)
    wide_c = s8[5] convert(c)
    ROOT result = (s8[7], s8[3,3], s8[5]) tuple(wide_a, wide_b, wide_c))");
  const xla::Literal a = Constant("s4[7]", "{-8,-1,0,1,2,3,7}");
  const xla::Literal pair =
      Constant("(u4[3,3]{0,1}, u2[5])", "({{1,2,3},{4,5,6},{13,14,15}}, {3,0,1,2,1})");
  assert_same_text(
      Contents(program.Call({&a, &pair})),
      Contents(Constant("(s8[7], s8[3,3], s8[5])",
                        "({-8,-1,0,1,2,3,7}, {{1,2,3},{4,5,6},{13,14,15}}, {3,0,1,2,1})")));
}

void SubbyteResults(void **) {
  Program program(R"(
    a = s8[7] parameter(0)
    narrow = s4[7]{0:E(4)} convert(a)
    narrower = s2[7]{0:E(2)} convert(a)
    ROOT result = (s4[7]{0:E(4)}, s2[7]{0:E(2)}) tuple(narrow, narrower))");
  const xla::Literal a = Constant("s8[7]", "{-2,-1,0,1,1,-2,-1}");
  assert_true(program.Call({&a}) ==
              Constant("(s4[7], s2[7])", "({-2,-1,0,1,1,-2,-1}, {-2,-1,0,1,1,-2,-1})"));
}

// XLA's CPU compiler loses the sizes of a dynamic parameter that is not row-major.
void DynamicParameters(void **) {
  SkipUnless(kTakesDynamicParameters, "this XLA's CPU runtime takes no dynamic parameter");
  Program program(R"(
    a = s32[<=3,<=4] parameter(0)
    rows = s32[] get-dimension-size(a), dimensions={0}
    columns = s32[] get-dimension-size(a), dimensions={1}
    corner = s32[2,2] slice(a), slice={[0:2], [0:2]}
    ROOT result = (s32[], s32[], s32[2,2]) tuple(rows, columns, corner))");
  const xla::Literal a = Bounded("s32[<=3,<=4]", Constant("s32[2,3]", "{{1,2,3},{4,5,6}}"));
  assert_same_text(Contents(program.Call({&a})),
                   Contents(Constant("(s32[], s32[], s32[2,2])", "(2, 3, {{1,2},{4,5}})")));
}

void DynamicResults(void **) {
  Program program(R"(
    a = u8[2,5] parameter(0)
    length = s32[] parameter(1)
    bounded = u8[2,<=5] set-dimension-size(a, length), dimensions={1}
    doubled = u8[2,<=5] add(bounded, bounded)
    ROOT result = (u8[2,<=5], s32[]) tuple(doubled, length))");
  const xla::Literal a = Constant("u8[2,5]", "{{1,2,3,4,5},{6,7,8,9,10}}");
  const xla::Literal doubled = Constant("u8[2,5]", "{{2,4,6,8,10},{12,14,16,18,20}}");
  for (int64_t live = 0; live <= 5; live++) {
    const xla::Literal length = Constant("s32[]", std::to_string(live));
    const xla::Literal result = program.Call({&a, &length});
    assert_same_text(Contents(xla::LiteralSlice(result, {0})),
                     Contents(Corner(doubled, ShapeOf("u8[2,<=5]"), {2, live})));
  }
}

// The thunks' bodies stand where a GPU back end's infeed and outfeed instructions would.
void TheClientsFeeds(void **) {
  Program program(R"(
    a = s32[4] parameter(0)
    length = s32[] parameter(1)
    bounded = s32[<=4] set-dimension-size(a, length), dimensions={0}
    ROOT squares = s32[<=4] multiply(bounded, bounded))");
  const xla::ScopedShapedBuffer input = Allocate(ShapeOf("s32[<=4]"));
  assert_ok(Client().TransferToInfeedLocal(Bounded("s32[<=4]", Constant("s32[3]", "{2,3,4}")), 0));
  assert_ok(rig.ferry->ReadInfeed(rig.stream.get(), ArraysOf(input)));
  // The program takes the elements and the size that follows them as static parameters.
  xla::ShapedBuffer elements(ShapeOf("s32[4]"), 0);
  xla::ShapedBuffer length(ShapeOf("s32[]"), 0);
  elements.set_buffer(input.root_buffer().GetByteSlice(0, 16), {});
  length.set_buffer(input.root_buffer().GetByteSlice(16, 4), {});
  assert_ok(rig.ferry->WriteOutfeed(rig.stream.get(), ArraysOf(program.Run({&elements, &length}))));
  xla::Literal result = Dirty(input.on_host_shape());
  assert_ok(Client().TransferFromOutfeedLocal(0, &result));
  assert_same_text(Contents(result), Contents(Constant("s32[3]", "{4,9,16}")));
}

void AFailureEarlierOnTheStreamFailsTheDownload(void **) {
  SkipUnlessStreamsQueue();
  xla::Literal value = Constant("s32[]", "1");
  const xla::ScopedShapedBuffer buffer = Upload(value);
  assert_ok(rig.stream->DoHostCallbackWithStatus([] { return absl::AbortedError("a program"); }));
  absl::Status status;
  rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer, &value,
                                       [&](absl::Status result) { status = std::move(result); });
  assert_fails(status, kAborted, "a program");
}

} // namespace

int RunProgramTests() {
  const CMUnitTest tests[] = {
      rig_test(Arrays),
      rig_test(NestedTuples),
      rig_test(Layouts),
      rig_test(SubbyteParameters),
      rig_test(SubbyteResults),
      rig_test(DynamicParameters),
      rig_test(DynamicResults),
      rig_test(TheClientsFeeds),
      rig_test(AFailureEarlierOnTheStreamFailsTheDownload),
  };
  return cmocka_run_group_tests_name("programs", tests, nullptr, nullptr);
}

} // namespace ferry::test
