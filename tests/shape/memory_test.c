// How often shapes allocate, and what happens when they cannot.
#include "shape/shape.h"
#include "shapes.h"
#include "support/failing_malloc.h"

// Wide enough that the stack of subtrees outgrows its first room.
#define TEN_LEAVES "s4[<=2],u8[],u8[],u8[],u8[],u8[],u8[],u8[],u8[],f32[2,2]{0,1},"
static const char wide_text[] = "(" TEN_LEAVES TEN_LEAVES TEN_LEAVES "(" TEN_LEAVES "()))";

static void an_array_is_one_allocation(void **state) {
  (void)state;
  size_t before = malloc_calls();
  ferry_shape *made;
  assert_ok(ferry_shape_create_array(FERRY_TYPE_F32, 3, LIST(2, 3, 4), NULL, &made));
  assert_int_equal(malloc_calls() - before, 1);
  ferry_shape *parsed = parse("f32[2,3,4]");
  assert_int_equal(malloc_calls() - before, 2);
  ferry_shape_release(made);
  ferry_shape_release(parsed);
}

static void using_a_flat_tuple_allocates_nothing(void **state) {
  (void)state;
  ferry_shape *shape = parse("(f32[2], u8[])");
  size_t before = malloc_calls();
  ferry_shape *on_device;
  assert_ok(ferry_shape_to_device(shape, &on_device));
  assert_prints(ferry_shape_leaf(on_device, 1), "u8[]");
  assert_int_equal(malloc_calls() - before, 0);
  ferry_shape_release(on_device);
  ferry_shape_release(shape);
}

static void a_leaf_is_found_with_no_memory_for_the_list(void **state) {
  (void)state;
  ferry_shape *shape = parse("((), (u8[0], (()), (u8[1])), u8[2], ())");
  malloc_cap(0);
  const ferry_shape *const *leaves;
  assert_fails(fy_shape_leaves(shape, &leaves), FERRY_RESOURCE_EXHAUSTED, "out of host memory");
  for (size_t i = 0; i < 3; i++) {
    assert_int_equal(ferry_shape_dims(ferry_shape_leaf(shape, i))[0], i);
  }
  ferry_shape_release(shape);
}

typedef ferry_error *operation_fn(const ferry_shape *input, ferry_shape **out_shape);

static void fail_each_allocation_of(operation_fn *operation, const ferry_shape *input) {
  size_t before = malloc_calls();
  ferry_shape *result;
  assert_ok(operation(input, &result));
  ferry_shape_release(result);
  size_t calls = malloc_calls() - before;
  assert_true(calls > 0);

  size_t live_blocks = malloc_live_blocks();
  for (size_t call = 1; call <= calls; call++) {
    malloc_fail_after(call - 1);
    result = NULL;
    assert_fails(operation(input, &result), FERRY_RESOURCE_EXHAUSTED, "out of host memory");
    assert_null(result);
    assert_int_equal(malloc_live_blocks(), live_blocks);
  }
}

static ferry_error *parse_wide(const ferry_shape *input, ferry_shape **out_shape) {
  (void)input;
  return ferry_shape_parse(wide_text, strlen(wide_text), out_shape);
}

static ferry_error *make_scalar(const ferry_shape *input, ferry_shape **out_shape) {
  (void)input;
  return ferry_shape_create_array(FERRY_TYPE_F32, 0, NULL, NULL, out_shape);
}

static ferry_error *make_tuple(const ferry_shape *input, ferry_shape **out_shape) {
  return ferry_shape_create_tuple(&input, 1, out_shape);
}

static ferry_error *make_empty(const ferry_shape *input, ferry_shape **out_shape) {
  static const int64_t zeros[sizeof wide_text];
  return fy_shape_with_dims(input, zeros, out_shape);
}

static void any_allocation_may_fail(void **state) {
  (void)state;
  operation_fn *operations[] = {parse_wide, make_scalar,           make_tuple,
                                make_empty, ferry_shape_to_device, ferry_shape_to_compact};
  ferry_shape *input = parse(wide_text);
  for (size_t i = 0; i < sizeof operations / sizeof *operations; i++) {
    fail_each_allocation_of(operations[i], input);
  }
  ferry_shape_release(input);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_teardown(an_array_is_one_allocation, malloc_check_empty),
      cmocka_unit_test_teardown(using_a_flat_tuple_allocates_nothing, malloc_check_empty),
      cmocka_unit_test_teardown(a_leaf_is_found_with_no_memory_for_the_list, malloc_check_empty),
      cmocka_unit_test_teardown(any_allocation_may_fail, malloc_check_empty),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
