// Making shapes through the API, and reading their parts.
#include <pthread.h>
#include <stdlib.h>

#include "shape/shape.h"
#include "shapes.h"

static void every_type_has_a_name_and_a_width(void **state) {
  (void)state;
  assert_string_equal(ferry_type_name(FERRY_TYPE_BF16), "bf16");
  assert_string_equal(ferry_type_name(FERRY_TYPE_TUPLE), "tuple");
  assert_int_equal(ferry_type_bits(FERRY_TYPE_PRED), 8);
  assert_int_equal(ferry_type_bits(FERRY_TYPE_TOKEN), 0);
  assert_int_equal(ferry_type_bits(FERRY_TYPE_TUPLE), 0);

  size_t sized_types = 0;
  for (ferry_type type = 0; type <= FERRY_TYPE_F8E5M3FNU; type++) {
    const char *name = ferry_type_name(type);
    const char *digits = name ? strpbrk(name, "123456789") : NULL;
    if (digits != NULL) {
      long width = strtol(digits, NULL, 10);
      assert_int_equal(ferry_type_bits(type), width == 6 ? 8 : width);
      sized_types++;
    }
  }
  assert_int_equal(sized_types, 32);
  assert_string_equal(ferry_type_name((ferry_type)35), "f6e3m2fn");
  assert_string_equal(ferry_type_name((ferry_type)36), "f6e2m3fn");
  assert_string_equal(ferry_type_name((ferry_type)37), "f8e5m3fnu");
}

static void other_numbers_are_no_type(void **state) {
  (void)state;
  const int numbers[] = {-1, FERRY_TYPE_INVALID, 14, 34, 38, INT32_MAX};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
    ferry_type type = (ferry_type)numbers[i];
    ferry_shape *shape;
    assert_null(ferry_type_name(type));
    assert_int_equal(ferry_type_bits(type), 0);
    assert_fails(ferry_shape_create_array(type, 0, NULL, NULL, &shape), FERRY_INVALID_ARGUMENT,
                 "is not an element type");
  }
}

static void an_array_keeps_copies_of_its_parts(void **state) {
  (void)state;
  int64_t dims[] = {3, 5};
  int64_t order[] = {0, 1};
  ferry_shape *shape;
  assert_ok(ferry_shape_create_array(
      FERRY_TYPE_S4, 2, dims,
      OPTIONS(.minor_to_major = order, .dynamic_axes = 2, .element_bits = 4, .memory_space = 1),
      &shape));
  dims[0] = order[0] = -1;

  assert_prints(shape, "s4[3,<=5]{0,1:E(4)S(1)}");
  assert_int_equal(ferry_shape_type(shape), FERRY_TYPE_S4);
  assert_int_equal(ferry_shape_rank(shape), 2);
  assert_memory_equal(ferry_shape_dims(shape), LIST(3, 5), sizeof dims);
  assert_memory_equal(ferry_shape_minor_to_major(shape), LIST(0, 1), sizeof order);
  assert_int_equal(ferry_shape_dynamic_axes(shape), 2);
  assert_int_equal(ferry_shape_element_bits(shape), 4);
  assert_int_equal(ferry_shape_memory_space(shape), 1);
  assert_int_equal(ferry_shape_child_count(shape), 0);
  assert_ptr_equal(ferry_shape_leaf(shape, 0), shape);
  assert_null(ferry_shape_leaf(shape, 1));
  ferry_shape_release(shape);
}

static void options_default_to_a_static_row_major_array(void **state) {
  (void)state;
  ferry_array_options older = {offsetof(ferry_array_options, dynamic_axes), .dynamic_axes = 1};
  const ferry_array_options *choices[] = {NULL, OPTIONS(.dynamic_axes = 0), &older};
  for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
    ferry_shape *shape;
    assert_ok(ferry_shape_create_array(FERRY_TYPE_F32, 2, LIST(2, 3), choices[i], &shape));
    assert_prints(shape, "f32[2,3]{1,0}");
    ferry_shape_release(shape);
  }
}

static void assert_array_refused(ferry_type type, int32_t rank, const int64_t *dims,
                                 const ferry_array_options *options, const char *cause) {
  ferry_shape *shape = NULL;
  assert_fails(ferry_shape_create_array(type, rank, dims, options, &shape), FERRY_INVALID_ARGUMENT,
               "ferry_shape_create_array", cause);
  assert_null(shape);
}

static void a_bad_array_is_refused_with_the_cause(void **state) {
  (void)state;
  const ferry_type f32 = FERRY_TYPE_F32;
  const int64_t dims[] = {2, 3};
  assert_array_refused(FERRY_TYPE_TUPLE, 0, NULL, NULL, "use ferry_shape_create_tuple");
  assert_array_refused(FERRY_TYPE_TOKEN, 1, dims, NULL, "a token has no dimensions");
  assert_array_refused(FERRY_TYPE_TOKEN, 0, NULL, OPTIONS(.memory_space = 1), "no layout");
  assert_array_refused(f32, -1, dims, NULL, "rank is negative: -1");
  assert_array_refused(f32, 1, NULL, NULL, "dims is null");
  assert_array_refused(f32, 2, LIST(0, -7), NULL, "dimension 1 is negative: -7");
  assert_array_refused(f32, 2, dims, OPTIONS(.dynamic_axes = 5), "axis 2 is marked dynamic");
  assert_array_refused(f32, 2, dims, OPTIONS(.minor_to_major = LIST(1, 1)), "axis 1 twice");
  assert_array_refused(f32, 2, dims, OPTIONS(.minor_to_major = LIST(0, 2)), "axis 2, but the rank");
  assert_array_refused(f32, 2, dims, OPTIONS(.minor_to_major = LIST(-1, 0)), "axis -1, but");
  assert_array_refused(f32, 2, dims, OPTIONS(.element_bits = -4), "negative: E(-4)");
  assert_array_refused(f32, 2, dims, OPTIONS(.memory_space = -1), "negative: S(-1)");

  ferry_shape *shape;
  assert_fails(ferry_shape_create_array(f32, 2, dims, &(ferry_array_options){0}, &shape),
               FERRY_INVALID_ARGUMENT, "struct_size");
}

static void null_arguments_are_refused(void **state) {
  (void)state;
  const ferry_code code = FERRY_INVALID_ARGUMENT;
  ferry_shape *scalar = parse("f32[]");
  const ferry_shape *children[] = {scalar, NULL};
  ferry_shape *out = NULL;
  assert_fails(ferry_shape_create_array(FERRY_TYPE_F32, 0, NULL, NULL, NULL), code, "out_shape");
  assert_fails(ferry_shape_create_tuple(children, 1, NULL), code, "out_shape is null");
  assert_fails(ferry_shape_create_tuple(NULL, 1, &out), code, "children is null");
  assert_fails(ferry_shape_create_tuple(children, 2, &out), code, "child 1 is null");
  assert_fails(ferry_shape_parse(NULL, 0, &out), code, "text is null");
  assert_fails(ferry_shape_parse("()", 2, NULL), code, "out_shape is null");
  assert_fails(ferry_shape_to_device(NULL, &out), code, ": shape is null");
  assert_fails(ferry_shape_to_device(scalar, NULL), code, "out_shape is null");
  assert_fails(ferry_shape_to_compact(NULL, &out), code, ": shape is null");
  assert_fails(ferry_shape_to_compact(scalar, NULL), code, "out_shape is null");
  assert_null(out);
  assert_null(ferry_shape_retain(NULL));
  ferry_shape_release(NULL);
  ferry_shape_release(scalar);
}

static void a_tuple_retains_its_children(void **state) {
  (void)state;
  ferry_shape *token;
  ferry_shape *empty;
  ferry_shape *tuple;
  assert_ok(ferry_shape_create_array(FERRY_TYPE_TOKEN, 0, NULL, NULL, &token));
  assert_ok(ferry_shape_create_tuple(NULL, 0, &empty));
  assert_ok(ferry_shape_create_tuple((const ferry_shape *[]){token, empty, token}, 3, &tuple));
  ferry_shape_release(token);
  ferry_shape_release(empty);

  assert_prints(tuple, "(token[], (), token[])");
  assert_int_equal(ferry_shape_device_bytes(tuple, 4), 12);
  assert_null(ferry_shape_child(tuple, 3));

  ferry_shape *kept = ferry_shape_retain(ferry_shape_child(tuple, 2));
  ferry_shape_release(tuple);
  assert_prints(kept, "token[]");
  ferry_shape_release(kept);
}

static void a_leaf_is_measured_packed_and_as_xla_allocates_it(void **state) {
  (void)state;
  static const struct {
    const char *text;
    size_t element_count, packed_bytes, data_bytes, host_element_bytes;
  } cases[] = {
      {"token[]", 0, 0, 0, 0},          {"c128[]", 1, 16, 16, 16},
      {"f32[<=5,2]", 10, 40, 40, 4},    {"s4[7]", 7, 4, 7, 1},
      {"s4[7]{0:E(4)}", 7, 4, 4, 1},    {"pred[9]{0:E(1)}", 9, 9, 2, 1},
      {"u16[3]{0:E(32)}", 3, 6, 12, 2}, {"f8e5m3fnu[9]", 9, 9, 9, 1},
      {"f6e2m3fn[9]", 9, 9, 9, 1},      {"f6e3m2fn[9]{0:E(6)}", 9, 9, 7, 1},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    ferry_shape *leaf = parse(cases[i].text);
    assert_int_equal(leaf->element_count, cases[i].element_count);
    assert_int_equal(leaf->packed_bytes, cases[i].packed_bytes);
    assert_int_equal(leaf->data_bytes, cases[i].data_bytes);
    assert_int_equal(leaf->host_element_bytes, cases[i].host_element_bytes);
    ferry_shape_release(leaf);
  }
}

static void a_tree_knows_whether_memcpy_can_move_it(void **state) {
  (void)state;
  static const struct {
    const char *text;
    bool is_plain, has_odd_element_bits;
  } cases[] = {
      {"()", true, false},
      {"(token[], (pred[2,3]{1,0:S(1)}, f32[]{:E(32)}))", true, false},
      {"((f32[<=2]), u8[])", false, false},
      {"((f32[2,3]{0,1}), u8[])", false, false},
      {"((s4[2]{0:E(4)}), u8[])", false, false},
      {"((s4[2]{0:E(8)}), u8[])", false, true},
      {"((pred[2]{0:E(1)}), u8[])", false, true},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    ferry_shape *shape = parse(cases[i].text);
    assert_int_equal(shape->is_plain, cases[i].is_plain);
    assert_int_equal(shape->has_odd_element_bits, cases[i].has_odd_element_bits);
    ferry_shape_release(shape);
  }
}

static void a_tree_counts_its_parts(void **state) {
  (void)state;
  ferry_shape *shape = parse("((), (f32[<=2,3], (token[])), s4[7])");
  assert_int_equal(ferry_shape_leaf_count(shape), 3);
  assert_int_equal(ferry_shape_tuple_count(shape), 4);
  assert_int_equal(ferry_shape_dim_count(shape), 3);
  assert_int_equal(shape->dynamic_leaf_count, 1);
  assert_int_equal(shape->total_packed_bytes, 24 + 4);
  assert_int_equal(shape->depth, 3);
  assert_prints(ferry_shape_leaf(shape, 0), "f32[<=2,3]{1,0}");
  assert_prints(ferry_shape_leaf(shape, 1), "token[]");
  assert_prints(ferry_shape_leaf(shape, 2), "s4[7]{0}");
  assert_null(ferry_shape_leaf(shape, 3));
  ferry_shape_release(shape);
}

// Takes a reference to `shape`. Returns its list of leaves, only to be compared, or null.
static void *list_leaves_and_release(void *shape) {
  const ferry_shape *const *leaves = NULL;
  ferry_error_destroy(fy_shape_leaves(shape, &leaves));
  bool is_right = leaves != NULL && leaves[1]->type == FERRY_TYPE_U8;
  ferry_shape_release(shape);
  return is_right ? (void *)leaves : NULL;
}

static void threads_share_one_list_of_leaves(void **state) {
  (void)state;
  for (int round = 0; round < 100; round++) {
    ferry_shape *shape = parse("((f32[]), (u8[]))");
    pthread_t rival;
    assert_int_equal(
        pthread_create(&rival, NULL, list_leaves_and_release, ferry_shape_retain(shape)), 0);
    void *ours = list_leaves_and_release(shape);
    void *theirs;
    assert_int_equal(pthread_join(rival, &theirs), 0);
    assert_non_null(ours);
    assert_ptr_equal(ours, theirs);
  }
}

static void the_loser_of_a_race_takes_the_winners_list(void **state) {
  (void)state;
  ferry_shape *shape = parse("((), (()))");
  const ferry_shape *const *first;
  const ferry_shape *const *second;
  assert_ok(fy_shape_leaves(shape, &first));
  assert_ok(fy_shape_list_leaves(shape, &second));
  assert_non_null(first);
  assert_ptr_equal(first, second);
  ferry_shape_release(shape);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_type_has_a_name_and_a_width),
      cmocka_unit_test(other_numbers_are_no_type),
      cmocka_unit_test(an_array_keeps_copies_of_its_parts),
      cmocka_unit_test(options_default_to_a_static_row_major_array),
      cmocka_unit_test(a_bad_array_is_refused_with_the_cause),
      cmocka_unit_test(null_arguments_are_refused),
      cmocka_unit_test(a_tuple_retains_its_children),
      cmocka_unit_test(a_leaf_is_measured_packed_and_as_xla_allocates_it),
      cmocka_unit_test(a_tree_knows_whether_memcpy_can_move_it),
      cmocka_unit_test(a_tree_counts_its_parts),
      cmocka_unit_test(threads_share_one_list_of_leaves),
      cmocka_unit_test(the_loser_of_a_race_takes_the_winners_list),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
