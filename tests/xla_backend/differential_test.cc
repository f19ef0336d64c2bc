// Random shapes go up with one manager and down with the other. FERRY_TEST_SEED changes them.
//
// XLA's manager lays a dynamic literal out by its bounds, unlike its own programs, so it is given
// only the live part, as a static array. That the live part belongs at the front, and the sizes at
// the back, is then judged by compiled programs. Their dynamic arrays are row-major on the device,
// since XLA's CPU compiler loses the sizes or aborts with any other layout.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "program.h"
#include "xla/layout_util.h"
#include "xla/shape_util.h"

#include "rig.h"

namespace ferry::test {
namespace {

using xla::ShapeUtil;

constexpr int kShapes = 2000;
constexpr int kJudgedPrograms = 8;
constexpr int kArraysInAProgram = 25;

template <typename Visit> void ForEachArray(const xla::Shape &shape, Visit visit) {
  ShapeUtil::ForEachSubshape(shape, [&](const xla::Shape &node, const xla::ShapeIndex &index) {
    if (node.IsArray()) {
      visit(node, index);
    }
  });
}

// `shape`, made static at the live sizes of `value`.
xla::Shape AtLiveSizes(xla::Shape shape, const xla::Literal &value) {
  ForEachArray(value.shape(), [&](const xla::Shape &, const xla::ShapeIndex &index) {
    const std::vector<int64_t> sizes = LiveSizes(value, index);
    for (int axis = 0; axis < static_cast<int>(sizes.size()); axis++) {
      ShapeUtil::GetMutableSubshape(&shape, index)->set_dimensions(axis, sizes[axis]);
    }
  });
  shape.clear_dynamic_dimensions();
  return shape;
}

// The fronts of the buffer's allocations, under a static shape.
xla::ShapedBuffer FrontOf(const xla::ShapedBuffer &buffer, const xla::Shape &live_shape) {
  xla::ShapedBuffer front(live_shape, 0);
  for (const auto &[index, memory] : buffer.buffers()) {
    const int64_t bytes =
        rig.xla->GetByteSizeRequirement(ShapeUtil::GetSubshape(live_shape, index));
    front.set_buffer(memory.GetByteSlice(0, bytes), index);
  }
  return front;
}

// Where XLA's size rules put the stored sizes of a dynamic array.
DeviceAddress StoredSizes(const xla::ShapedBuffer &buffer, const xla::ShapeIndex &index) {
  const xla::Shape &array = ShapeUtil::GetSubshape(buffer.on_device_shape(), index);
  const int64_t offset = rig.xla->GetByteSizeRequirement(ShapeUtil::MakeStaticShape(array));
  return buffer.buffer(index).GetByteSlice(offset, rig.xla->GetByteSizeRequirement(array) - offset);
}

void UploadWithXla(const xla::Literal &value, const xla::ShapedBuffer &buffer) {
  xla::Literal live = Dirty(AtLiveSizes(value.shape(), value));
  ForEachArray(value.shape(), [&](const xla::Shape &array, const xla::ShapeIndex &index) {
    const std::vector<int64_t> sizes = LiveSizes(value, index);
    const xla::Shape &live_array = ShapeUtil::GetSubshape(live.shape(), index);
    assert_ok(live.CopyFrom(Corner(xla::LiteralSlice(value, index), live_array, sizes), index));
    if (array.is_dynamic()) {
      const std::vector<int32_t> stored(sizes.begin(), sizes.end());
      const xla::BorrowingLiteral literal(reinterpret_cast<const char *>(stored.data()),
                                          ShapeUtil::MakeShape(xla::S32, {RankOf(array)}));
      assert_ok(
          rig.xla->TransferArrayToDevice(rig.stream.get(), literal, StoredSizes(buffer, index)));
    }
  });
  const xla::ShapedBuffer front = FrontOf(buffer, AtLiveSizes(buffer.on_device_shape(), value));
  assert_ok(rig.xla->TransferLiteralToDevice(rig.stream.get(), live, front));
}

// XLA reads stored sizes with a compiler's help, and a stand-in's platform has no compiler.
xla::Literal DownloadWithXla(const xla::ShapedBuffer &buffer, const xla::Shape &expected_live) {
  if (rig.standin == nullptr && buffer.on_device_shape().is_dynamic()) {
    xla::Shape live = buffer.on_device_shape();
    assert_ok(rig.xla->ReadDynamicShapes(rig.stream.get(), &buffer, &live));
    assert_same_text(TextOf(live), TextOf(expected_live));
  }
  return assert_ok(
      rig.xla->TransferLiteralFromDevice(rig.stream.get(), FrontOf(buffer, expected_live)));
}

// XLA's manager forgets E(n) inside a tuple, where its compiler wants it, so it is asked leaf by
// leaf.
void CompareShapes(const xla::Shape &shape) {
  xla::Shape on_device = shape;
  xla::Shape compact = shape;
  ForEachArray(shape, [&](const xla::Shape &array, const xla::ShapeIndex &index) {
    *ShapeUtil::GetMutableSubshape(&on_device, index) = rig.xla->HostShapeToDeviceShape(array);
    *ShapeUtil::GetMutableSubshape(&compact, index) =
        assert_ok(rig.xla->ChooseCompactLayoutForShape(array));
  });
  assert_holds(rig.ferry->HostShapeToDeviceShape(shape) == on_device);
  assert_holds(assert_ok(rig.ferry->ChooseCompactLayoutForShape(shape)) == compact);
  assert_holds(rig.ferry->ChooseGoodInfeedLayout(shape) == rig.xla->ChooseGoodInfeedLayout(shape));
  for (const xla::Shape &tree : {shape, on_device}) {
    ShapeUtil::ForEachSubshape(tree, [](const xla::Shape &node, const xla::ShapeIndex &) {
      assert_holds(rig.ferry->GetByteSizeRequirement(node) ==
                   rig.xla->GetByteSizeRequirement(node));
    });
  }
}

// The device bytes that have a meaning: index tables, live elements and stored sizes.
std::vector<std::string> Snapshot(const xla::ShapedBuffer &buffer, const xla::Shape &live_shape) {
  std::vector<std::string> parts;
  for (const auto &[index, memory] : buffer.buffers()) {
    const xla::Shape packed =
        rig.xla->HostShapeToDeviceShape(ShapeUtil::GetSubshape(live_shape, index));
    parts.push_back(Peek(memory.GetByteSlice(0, rig.xla->GetByteSizeRequirement(packed))));
    if (packed.IsArray() && ShapeUtil::GetSubshape(buffer.on_device_shape(), index).is_dynamic()) {
      parts.push_back(Peek(StoredSizes(buffer, index)));
    }
  }
  return parts;
}

void CompareTransfers(Random &random, const xla::Shape &shape) {
  const xla::Literal value = random.Literal(shape);
  const std::string expected = Contents(value);
  // Either manager may have chosen the device shape, so some sub-byte leaves have no E(n). Today's
  // XLA still chooses such shapes, but cannot upload to them.
  const xla::TransferManager &chooser =
      FERRY_XLA_IS_CURRENT == 0 && random.OneIn(2) ? *rig.xla : *rig.ferry;
  const xla::ScopedShapedBuffer buffer =
      Allocate(chooser.HostShapeToDeviceShape(random.OneIn(2) ? shape : random.Relaid(shape)));
  const xla::Shape live_shape = AtLiveSizes(buffer.on_device_shape(), value);
  absl::StrAppend(&failure_context, " in ", TextOf(buffer.on_device_shape()));

  assert_ok(rig.ferry->TransferLiteralToDevice(rig.stream.get(), value, buffer));
  const std::vector<std::string> by_ferry = Snapshot(buffer, live_shape);
  assert_same_text(Contents(DownloadWithXla(buffer, live_shape)), expected);

  Soil(buffer);
  UploadWithXla(value, buffer);
  assert_holds(Snapshot(buffer, live_shape) == by_ferry);
  xla::Shape read_shape = buffer.on_device_shape();
  assert_ok(rig.ferry->ReadDynamicShapes(rig.stream.get(), &buffer, &read_shape));
  assert_holds(read_shape == live_shape);
  xla::Literal result = Dirty(random.Relaid(shape));
  assert_ok(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), buffer, &result));
  assert_same_text(Contents(result), expected);
}

void BothManagersAgree(void **) {
  Random random(Seed());
  for (int i = 0; i < kShapes; i++) {
    const xla::Shape shape = random.Shape();
    failure_context = absl::StrCat("seed ", Seed(), ", shape ", i, ": ", TextOf(shape));
    CompareShapes(shape);
    CompareTransfers(random, shape);
  }
}

// A type of each width that the CPU compiler moves bit for bit.
std::vector<xla::Literal> RandomDynamicArrays(Random &random) {
  constexpr xla::PrimitiveType kTypes[] = {xla::PRED, xla::S8,  xla::U16,
                                           xla::F32,  xla::U64, xla::C128};
  std::vector<xla::Literal> values;
  while (values.size() < kArraysInAProgram) {
    xla::Shape shape = random.Shape();
    if (shape.IsArray() && shape.is_dynamic() && !ShapeUtil::IsZeroElementArray(shape)) {
      shape.set_element_type(kTypes[random.Below(std::size(kTypes))]);
      values.push_back(random.Literal(shape));
    }
  }
  return values;
}

// HLO text, an instruction at a time.
class ProgramText {
public:
  std::string Add(const xla::Shape &shape, const std::string &operation) {
    std::string name = absl::StrCat("v", instructions_++);
    absl::StrAppend(&text_, name, " = ", TextOf(shape), " ", operation, "\n");
    return name;
  }
  std::string Parameter(const xla::Shape &shape) {
    return Add(shape, absl::StrFormat("parameter(%d)", parameters_++));
  }
  std::string SetSize(const xla::Shape &shape, const std::string &array, const std::string &size,
                      int axis) {
    return Add(shape,
               absl::StrFormat("set-dimension-size(%s, %s), dimensions={%d}", array, size, axis));
  }
  void Return(const xla::Shape &shape, const std::string &name) {
    result_shapes_.push_back(shape);
    results_.push_back(name);
  }
  Program Compile() {
    Add(ShapeUtil::MakeTupleShape(result_shapes_), "tuple(" + absl::StrJoin(results_, ", ") + ")");
    return Program(text_);
  }

private:
  std::string text_;
  int instructions_ = 0;
  int parameters_ = 0;
  std::vector<xla::Shape> result_shapes_;
  std::vector<std::string> results_;
};

xla::ScopedShapedBuffer Run(Program &program, const std::vector<xla::ScopedShapedBuffer> &buffers) {
  std::vector<const xla::ShapedBuffer *> arguments;
  arguments.reserve(buffers.size());
  for (const xla::ShapedBuffer &buffer : buffers) {
    arguments.push_back(&buffer);
  }
  return program.Run(arguments);
}

// ferry uploads dynamic arrays. A program returns the sizes of each and then the array, padded.
void JudgeUploads(const std::vector<xla::Literal> &values) {
  const xla::Shape scalar = ShapeOf("s32[]");
  ProgramText text;
  std::vector<xla::ScopedShapedBuffer> arguments;
  for (const xla::Literal &value : values) {
    xla::Shape shape = xla::LayoutUtil::GetWithDefaultLayout(value.shape());
    arguments.push_back(Allocate(shape));
    assert_ok(rig.ferry->TransferLiteralToDevice(rig.stream.get(), value, arguments.back()));
    std::string array = text.Parameter(shape);
    for (int axis = 0; axis < RankOf(shape); axis++) {
      text.Return(scalar,
                  text.Add(scalar, absl::StrFormat("get-dimension-size(%s), dimensions={%d}", array,
                                                   axis)));
      shape.set_dynamic_dimension(axis, false);
      const std::string bound =
          text.Add(scalar, absl::StrFormat("constant(%d)", shape.dimensions(axis)));
      array = text.SetSize(shape, array, bound, axis);
    }
    text.Return(shape, array);
  }
  Program program = text.Compile();
  const xla::Literal results =
      assert_ok(rig.xla->TransferLiteralFromDevice(rig.stream.get(), Run(program, arguments)));

  int next = 0;
  for (const xla::Literal &value : values) {
    failure_context = absl::StrCat("seed ", Seed(), ", upload of ", TextOf(value.shape()));
    const std::vector<int64_t> sizes = LiveSizes(value);
    for (const int64_t size : sizes) {
      assert_holds(results.Get<int32_t>({}, {next++}) == size);
    }
    assert_same_text(Contents(Corner(xla::LiteralSlice(results, {next++}), value.shape(), sizes)),
                     Contents(value));
  }
}

// A program makes dynamic arrays from padded ones and their sizes, and ferry downloads them.
void JudgeDownloads(const std::vector<xla::Literal> &values) {
  ProgramText text;
  std::vector<xla::ScopedShapedBuffer> arguments;
  auto pass = [&](const xla::Literal &argument) {
    arguments.push_back(Allocate(argument.shape()));
    assert_ok(rig.xla->TransferLiteralToDevice(rig.stream.get(), argument, arguments.back()));
    return text.Parameter(argument.shape());
  };
  std::vector<xla::Shape> host_shapes;
  for (const xla::Literal &value : values) {
    host_shapes.push_back(value.shape());
    const std::vector<int64_t> sizes = LiveSizes(value);
    xla::Shape shape =
        xla::LayoutUtil::GetWithDefaultLayout(ShapeUtil::MakeStaticShape(value.shape()));
    std::string array = pass(Corner(value, shape, sizes));
    for (int axis = 0; axis < RankOf(shape); axis++) {
      if (value.shape().is_dynamic_dimension(axis)) {
        shape.set_dynamic_dimension(axis, true);
        array =
            text.SetSize(shape, array, pass(Constant("s32[]", absl::StrCat(sizes[axis]))), axis);
      }
    }
    text.Return(shape, array);
  }
  Program program = text.Compile();
  xla::Literal results = Dirty(ShapeUtil::MakeTupleShape(host_shapes));
  assert_ok(
      rig.ferry->TransferLiteralFromDevice(rig.stream.get(), Run(program, arguments), &results));

  for (int i = 0; i < static_cast<int>(values.size()); i++) {
    failure_context = absl::StrCat("seed ", Seed(), ", download of ", TextOf(values[i].shape()));
    assert_same_text(Contents(xla::LiteralSlice(results, {i})), Contents(values[i]));
  }
}

void CompiledProgramsAgreeOnDynamicArrays(void **) {
  Random random(Seed());
  for (int i = 0; i < kJudgedPrograms; i++) {
    const std::vector<xla::Literal> values = RandomDynamicArrays(random);
    if (kTakesDynamicParameters) {
      JudgeUploads(values);
    }
    JudgeDownloads(values);
  }
}

} // namespace

int RunDifferentialTests() {
  const CMUnitTest managers[] = {rig_test(BothManagersAgree)};
  const CMUnitTest programs[] = {rig_test(CompiledProgramsAgreeOnDynamicArrays)};
  int failures = cmocka_run_group_tests(managers, nullptr, nullptr);
  if (rig.standin == nullptr) {
    failures += cmocka_run_group_tests(programs, nullptr, nullptr);
  }
  return failures;
}

} // namespace ferry::test
