// Shapes made from other shapes, and comparisons.
#include "shape/shape.h"
#include "shapes.h"

typedef ferry_error *transform_fn(const ferry_shape *shape, ferry_shape **out_shape);

static void assert_becomes(transform_fn *transform, const char *text, const char *expected) {
  ferry_shape *shape = parse(text);
  ferry_shape *result;
  assert_ok(transform(shape, &result));
  ferry_shape_release(shape);
  assert_prints(result, expected);
  ferry_shape_release(result);
}

static void a_device_shape_is_packed_and_has_no_memory_space(void **state) {
  (void)state;
  assert_becomes(ferry_shape_to_device, "s4[<=7,2]{0,1}", "s4[<=7,2]{0,1:E(4)}");
  assert_becomes(ferry_shape_to_device, "((u1[]), f4e2m1fn[3]{0:S(1)}, (), token[])",
                 "((u1[]{:E(1)}), f4e2m1fn[3]{0:E(4)}, (), token[])");
  assert_becomes(ferry_shape_to_device, "(f6e2m3fn[9], f6e3m2fn[<=9]{0:E(6)}, f8e5m3fnu[])",
                 "(f6e2m3fn[9]{0}, f6e3m2fn[<=9]{0}, f8e5m3fnu[])");
  assert_becomes(ferry_shape_to_device, "pred[8]{0:S(5)}", "pred[8]{0}");
  assert_becomes(ferry_shape_to_device, "(s2[8]{0:E(8)}, f32[]{:E(32)})", "(s2[8]{0:E(2)}, f32[])");
}

static void a_compact_shape_is_row_major_with_no_attributes(void **state) {
  (void)state;
  assert_becomes(ferry_shape_to_compact, "(f32[<=2,3]{0,1}, (s4[7]{0:E(4)}, u8[]{:S(1)}), token[])",
                 "(f32[<=2,3]{1,0}, (s4[7]{0}, u8[]), token[])");
}

static void what_does_not_change_is_shared(void **state) {
  (void)state;
  transform_fn *transforms[] = {ferry_shape_to_device, ferry_shape_to_compact};
  ferry_shape *shape = parse("((f32[2], token[]), u8[]{:S(1)})");
  for (size_t i = 0; i < 2; i++) {
    ferry_shape *once;
    ferry_shape *twice;
    assert_ok(transforms[i](shape, &once));
    assert_ok(transforms[i](once, &twice));
    assert_ptr_equal(ferry_shape_child(once, 0), ferry_shape_child(shape, 0));
    assert_ptr_equal(twice, once);
    ferry_shape_release(once);
    ferry_shape_release(twice);
  }
  ferry_shape_release(shape);
}

static void live_sizes_make_a_shape_static(void **state) {
  (void)state;
  ferry_shape *shape = parse("(u8[4], (token[], s4[<=5,3]{0,1:E(4)S(1)}, ()), f32[<=9], f32[2])");
  ferry_shape *live;
  assert_ok(fy_shape_with_dims(shape, LIST(4, 0, 3, 9, 1), &live));
  assert_prints(live, "(u8[4]{0}, (token[], s4[0,3]{0,1:E(4)S(1)}, ()), f32[9]{0}, f32[1]{0})");
  assert_ptr_equal(ferry_shape_child(live, 0), ferry_shape_child(shape, 0));
  ferry_shape_release(live);

  assert_fails(fy_shape_with_dims(shape, LIST(4, 2, 3, -1, 2), &live), FERRY_INVALID_ARGUMENT,
               "negative: -1");
  ferry_shape_release(shape);
}

typedef enum likeness {
  DIFFERENT,
  SAME_ELEMENTS,
  EQUAL
} likeness;

static void assert_likeness(const char *a_text, const char *b_text, likeness expected) {
  ferry_shape *a = parse(a_text);
  ferry_shape *b = parse(b_text);
  assert_int_equal(fy_shape_same_elements(a, b), expected >= SAME_ELEMENTS);
  assert_int_equal(fy_shape_same_elements(b, a), expected >= SAME_ELEMENTS);
  assert_int_equal(a->hash == b->hash, expected == EQUAL);

  // As if the hashes had collided, which must not make the shapes equal.
  b->hash = a->hash;
  assert_int_equal(ferry_shape_equal(a, b), expected == EQUAL);
  assert_int_equal(ferry_shape_equal(b, a), expected == EQUAL);
  ferry_shape_release(a);
  ferry_shape_release(b);
}

static void spelling_does_not_count(void **state) {
  (void)state;
  assert_likeness("(f32[2,3], ())", " (f32[2, 3]{1,0:E(0)S(0)}, ( ))", EQUAL);
}

static void attributes_and_unit_axes_leave_the_elements_in_place(void **state) {
  (void)state;
  assert_likeness("(s4[2])", "(s4[2]{0:E(4)})", SAME_ELEMENTS);
  assert_likeness("f32[]", "f32[]{:S(1)}", SAME_ELEMENTS);
  assert_likeness("f32[1,1]{1,0}", "f32[1,1]{0,1}", SAME_ELEMENTS);
  assert_likeness("f32[2,1,<=3,1]{3,2,1,0}", "f32[2,1,<=3,1]{2,0,3,1}", SAME_ELEMENTS);
}

static void all_else_tells_shapes_apart(void **state) {
  (void)state;
  assert_likeness("f32[2]", "s32[2]", DIFFERENT);
  assert_likeness("f32[2]", "f32[3]", DIFFERENT);
  assert_likeness("f32[2]", "f32[2,1]", DIFFERENT);
  assert_likeness("f32[<=2,2]", "f32[2,<=2]", DIFFERENT);
  assert_likeness("f32[2,2]{1,0}", "f32[2,2]{0,1}", DIFFERENT);
  assert_likeness("f32[2,1,3]{2,1,0}", "f32[2,1,3]{1,0,2}", DIFFERENT);
  assert_likeness("f32[<=1,2]{1,0}", "f32[<=1,2]{0,1}", DIFFERENT);
  assert_likeness("token[]", "()", DIFFERENT);
  assert_likeness("f32[]", "(f32[])", DIFFERENT);
  assert_likeness("(f32[])", "(f32[], f32[])", DIFFERENT);
  assert_likeness("(f32[], u8[])", "(u8[], f32[])", DIFFERENT);
  assert_likeness("((u8[]), u8[])", "(u8[], (u8[]))", DIFFERENT);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_device_shape_is_packed_and_has_no_memory_space),
      cmocka_unit_test(a_compact_shape_is_row_major_with_no_attributes),
      cmocka_unit_test(what_does_not_change_is_shared),
      cmocka_unit_test(live_sizes_make_a_shape_static),
      cmocka_unit_test(spelling_does_not_count),
      cmocka_unit_test(attributes_and_unit_axes_leave_the_elements_in_place),
      cmocka_unit_test(all_else_tells_shapes_apart),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
