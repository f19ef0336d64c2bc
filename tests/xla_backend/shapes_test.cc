// What the manager says about shapes, and the shapes that it refuses.
#include "ferry/shape.h"
#include "xla/shape_util.h"

#include "rig.h"

namespace ferry::test {
namespace {

void DeviceShapesPackAndLoseTheirOtherAttributes(void **) {
  auto device_shape = [](const char *text) {
    return TextOf(rig.ferry->HostShapeToDeviceShape(ShapeOf(text)));
  };
  assert_true(rig.ferry->PackSubbyteTypes());
  assert_same_text(device_shape("s4[<=7,2]{0,1}"), "s4[<=7,2]{0,1:E(4)}");
  assert_same_text(device_shape("f32[8,128]{1,0:T(8,128)S(1)}"), "f32[8,128]{1,0}");
  assert_same_text(device_shape("(token[], (u2[5]{0}), ())"), "(token[], (u2[5]{0:E(2)}), ())");
}

void ChosenLayoutsAreRowMajor(void **) {
  const xla::Shape shape = ShapeOf("(f32[2,<=3]{0,1:S(1)}, u4[4,5]{0,1})");
  assert_same_text(TextOf(assert_ok(rig.ferry->ChooseCompactLayoutForShape(shape))),
                   "(f32[2,<=3]{1,0}, u4[4,5]{1,0:E(4)})");
  assert_same_text(TextOf(rig.ferry->ChooseGoodInfeedLayout(shape)),
                   "(f32[2,<=3]{1,0}, u4[4,5]{1,0})");
}

void SizesCountPackingStoredSizesAndTables(void **) {
  auto bytes = [](const char *text) { return rig.ferry->GetByteSizeRequirement(ShapeOf(text)); };
  assert_int_equal(bytes("s4[7]{0:E(4)}"), 4);
  assert_int_equal(bytes("s4[7]{0}"), 7);
  assert_int_equal(bytes("u8[<=3,4]"), 12 + 8);
  assert_int_equal(bytes("(f32[100], (), token[])"), 24);
  assert_int_equal(bytes("token[]"), 0);
}

void ShapesOfOtherBackEndsAreRefusedByName(void **) {
  const xla::Literal value = Dirty(ShapeOf("f32[8,128]"));
  const xla::ScopedShapedBuffer tiled = Allocate(ShapeOf("f32[8,128]{1,0:T(8,128)}"));
  assert_fails(rig.ferry->TransferLiteralToDevice(rig.stream.get(), value, tiled), kInvalidArgument,
               "tile");
  assert_fails(rig.ferry->TransferLiteralFromDevice(rig.stream.get(), tiled).status(),
               kInvalidArgument, "tile");
  assert_fails(rig.ferry->ChooseCompactLayoutForShape(ShapeOf("f32[?,2]")).status(),
               kInvalidArgument, "unbounded");

  // These calls cannot fail, so they answer as XLA does.
  const xla::Shape opaque = xla::ShapeUtil::MakeOpaqueShape();
  assert_int_equal(rig.ferry->GetByteSizeRequirement(opaque), sizeof(void *));
  assert_same_text(TextOf(rig.ferry->HostShapeToDeviceShape(opaque)), TextOf(opaque));
  assert_same_text(TextOf(rig.ferry->ChooseGoodInfeedLayout(opaque)), TextOf(opaque));
}

void ShapesPastALimitAreRefused(void **) {
  const xla::Shape wide =
      xla::ShapeUtil::MakeShape(xla::F32, std::vector<int64_t>(FERRY_MAX_RANK + 1, 1));
  assert_fails(rig.ferry->ChooseCompactLayoutForShape(wide).status(), kInvalidArgument, "64");
  xla::Shape deep = ShapeOf("f32[]");
  for (int depth = 0; depth <= FERRY_MAX_TUPLE_DEPTH; depth++) {
    deep = xla::ShapeUtil::MakeTupleShape({deep});
  }
  assert_fails(rig.ferry->ChooseCompactLayoutForShape(deep).status(), kInvalidArgument, "256");
}

void OnlyHostMemoryCanBeAccessedAtOnce(void **) {
  const xla::ScopedShapedBuffer buffer = Allocate(ShapeOf("f32[]"));
  const bool is_host = rig.platform == FERRY_PLATFORM_HOST;
  assert_int_equal(rig.ferry->CanShapedBufferBeAccessedNow(rig.executor, buffer), is_host);
  assert_int_equal(rig.ferry->CanBufferBeAccessedNow(rig.executor, buffer.root_buffer()), is_host);
}

} // namespace

int RunShapeTests() {
  const CMUnitTest tests[] = {
      rig_test(DeviceShapesPackAndLoseTheirOtherAttributes),
      rig_test(ChosenLayoutsAreRowMajor),
      rig_test(SizesCountPackingStoredSizesAndTables),
      rig_test(ShapesOfOtherBackEndsAreRefusedByName),
      rig_test(ShapesPastALimitAreRefused),
      rig_test(OnlyHostMemoryCanBeAccessedAtOnce),
  };
  return cmocka_run_group_tests_name("shapes", tests, nullptr, nullptr);
}

} // namespace ferry::test
