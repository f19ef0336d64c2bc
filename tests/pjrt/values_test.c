// What goes into a program on a real plugin, and what comes out.
#include "pjrt/programs.h"
#include "pjrt/rig.h"

static void an_argument_comes_from_the_host_or_the_device(void **state) {
  (void)state;
  ferry_pjrt_executable *add = rig_compile(ADD, 0);
  rig_assert_shape(ferry_pjrt_executable_parameter_shape(add), "(s32[4]{0}, s32[4]{0})");
  rig_assert_shape(ferry_pjrt_executable_result_shape(add), "(s32[4]{0})");

  ferry_buffer *tens = rig_upload(0, VECTOR(10, 20, 30, 40));
  ferry_buffer *first;
  ferry_pjrt_argument mixed[] = {FROM_HOST(VECTOR(1, 2, 3, 4)), {.buffer = tens}};
  assert_ok(rig_run(add, mixed, 2, NULL, &first, 1));
  ferry_buffer *second;
  ferry_pjrt_argument resident[] = {{.buffer = first}, {.buffer = tens}};
  assert_ok(rig_run(add, resident, 2, NULL, &second, 1));
  rig_assert_vector(second, VECTOR(21, 42, 63, 84));
  rig_assert_vector(first, VECTOR(11, 22, 33, 44));
  rig_assert_vector(tens, VECTOR(10, 20, 30, 40));
}

static void a_tree_fills_a_parameter_with_each_leaf(void **state) {
  (void)state;
  ferry_pjrt_executable *add = rig_compile(ADD, 0);
  ferry_view leaves[] = {rig_view(VECTOR(1, 2, 3, 4)), rig_view(&VECTOR(10, 20, 30, 40)[3])};
  leaves[1].byte_strides = (int64_t[]){-4};
  ferry_buffer *sum;
  assert_ok(
      rig_run(add, &(ferry_pjrt_argument){.leaves = leaves, .leaf_count = 2}, 1, NULL, &sum, 1));
  rig_assert_vector(sum, VECTOR(41, 32, 23, 14));

  ferry_pjrt_argument tree = {.donate = true};
  const ferry_shape *nested = rig_shape("((s32[4], ()), s32[4])");
  assert_ok(ferry_buffer_allocate(rig.devices[0], nested, NULL, &tree.buffer));
  assert_ok(ferry_buffer_upload(tree.buffer, NULL, leaves, 2));
  assert_ok(rig_run(add, &tree, 1, NULL, &sum, 1));
  rig_assert_vector(sum, VECTOR(41, 32, 23, 14));
}

static void a_dynamic_result_is_read_back(void **state) {
  (void)state;
  ferry_pjrt_executable *first_rows = rig_compile(FIRST_ROWS, 0);
  rig_assert_shape(ferry_pjrt_executable_result_shape(first_rows), "(s32[<=3,2]{1,0}, s32[])");
  const char *shapes[] = {"s32[0,2]{1,0}", "s32[1,2]{1,0}", "s32[2,2]{1,0}", "s32[3,2]{1,0}"};
  int32_t all[] = {1, 2, 3, 4, 5, 6};
  for (int32_t rows = 0; rows <= 3; rows++) {
    ferry_view leaves[] = {{all, FERRY_TYPE_S32, 2, (int64_t[]){3, 2}, NULL},
                           {.data = &rows, .type = FERRY_TYPE_S32}};
    ferry_pjrt_argument argument = {.leaves = leaves, .leaf_count = 2};
    ferry_buffer *results[2];
    assert_ok(rig_run(first_rows, &argument, 1, NULL, results, 2));
    ferry_shape *shape;
    assert_ok(ferry_buffer_read_shape(results[0], NULL, &shape));
    rig_assert_shape(shape, shapes[rows]);
    ferry_shape_release(shape);

    int32_t live[6] = {0};
    int32_t expected[6] = {0};
    leaves[0].data = live;
    assert_ok(ferry_buffer_download(results[0], NULL, leaves, 1, NULL));
    assert_memory_equal(live, memcpy(expected, all, (size_t)rows * 8), sizeof live);
    ferry_buffer_release(results[0]);
    ferry_buffer_release(results[1]);
  }
}

static void seven_nibbles_pass_both_ways(void **state) {
  (void)state;
  ferry_pjrt_executable *negate =
      rig_compile(PROGRAM("(%x: tensor<7xi4>) -> (tensor<7xi4>, tensor<7xi8>) {\n"
                          "  %negated = stablehlo.negate %x : tensor<7xi4>\n"
                          "  %wide = stablehlo.convert %x : (tensor<7xi4>) -> tensor<7xi8>\n"
                          "  return %negated, %wide : tensor<7xi4>, tensor<7xi8> }"),
                  0);
  int8_t values[] = {-1, -2, -3, -4, -5, -6, -7};
  ferry_view view = {values, FERRY_TYPE_S4, 1, (int64_t[]){7}, NULL};
  ferry_pjrt_argument argument = {.leaves = &view, .leaf_count = 1};
  ferry_buffer *results[2];
  assert_ok(rig_run(negate, &argument, 1, NULL, results, 2));
  assert_ok(ferry_buffer_download(results[0], NULL, &view, 1, NULL));
  assert_memory_equal(values, ((int8_t[]){1, 2, 3, 4, 5, 6, 7}), 7);
  view.type = FERRY_TYPE_S8;
  assert_ok(ferry_buffer_download(results[1], NULL, &view, 1, NULL));
  assert_memory_equal(values, ((int8_t[]){-1, -2, -3, -4, -5, -6, -7}), 7);
  ferry_buffer_release(results[0]);
  ferry_buffer_release(results[1]);
}

static void six_bit_floats_pass_a_byte_each(void **state) {
  (void)state;
  ferry_pjrt_executable *reverse = NULL;
  ferry_error *error =
      rig_try_compile(PROGRAM("(%x: tensor<5xf6E2M3FN>) -> tensor<5xf6E2M3FN> {\n"
                              "  %back = stablehlo.reverse %x, dims = [0] : tensor<5xf6E2M3FN>\n"
                              "  return %back : tensor<5xf6E2M3FN> }"),
                      0, &reverse);
  uint8_t values[] = {0x01, 0x02, 0x03, 0x2A, 0x3F};
  ferry_view view = {values, FERRY_TYPE_F6E2M3FN, 1, (int64_t[]){5}, NULL};
  ferry_pjrt_argument argument = {.leaves = &view, .leaf_count = 1};
  ferry_buffer *result = NULL;
  error = error ? error : rig_run(reverse, &argument, 1, NULL, &result, 1);
  ferry_pjrt_executable_release(reverse);
  const char *cause = error ? ferry_error_message(error) : "";
  if (strstr(cause, "primitive_type_invalid") || strstr(cause, "before 0.115")) {
    ferry_error_destroy(error);
    skip(); // The plugin is older than the type.
  }
  assert_ok(error);
  assert_ok(ferry_buffer_download(result, NULL, &view, 1, NULL));
  assert_memory_equal(values, ((uint8_t[]){0x3F, 0x2A, 0x03, 0x02, 0x01}), sizeof values);
  ferry_buffer_release(result);
}

static void layouts_are_the_programs(void **state) {
  (void)state;
  ferry_pjrt_executable *flatten =
      rig_compile(PROGRAM("(%x: tensor<2x2xi32> {mhlo.layout_mode = \"{0,1}\"})\n"
                          "    -> (!vector, tensor<2x2xi32> {mhlo.layout_mode = \"{0,1}\"}) {\n"
                          "  %flat = stablehlo.reshape %x : (tensor<2x2xi32>) -> !vector\n"
                          "  %twice = stablehlo.add %x, %x : tensor<2x2xi32>\n"
                          "  return %flat, %twice : !vector, tensor<2x2xi32> }"),
                  0);
  rig_assert_shape(ferry_pjrt_executable_parameter_shape(flatten), "(s32[2,2]{0,1})");
  int32_t values[] = {1, 2, 3, 4};
  ferry_view view = {values, FERRY_TYPE_S32, 2, (int64_t[]){2, 2}, NULL};
  ferry_pjrt_argument argument = {.leaves = &view, .leaf_count = 1};
  ferry_buffer *results[2];
  assert_ok(rig_run(flatten, &argument, 1, NULL, results, 2));
  rig_assert_vector(results[0], VECTOR(1, 2, 3, 4));
  rig_assert_shape(ferry_buffer_shape(results[1]), "s32[2,2]{0,1}");
  assert_ok(ferry_buffer_download(results[1], NULL, &view, 1, NULL));
  assert_memory_equal(values, VECTOR(2, 4, 6, 8), sizeof values);
  ferry_buffer_release(results[1]);
}

static void tokens_and_empty_arrays_pass(void **state) {
  (void)state;
  ferry_pjrt_executable *same =
      rig_compile(PROGRAM("(%t: !stablehlo.token, %e: !order) -> (!stablehlo.token, !order) {\n"
                          "  return %t, %e : !stablehlo.token, !order }"),
                  0);
  ferry_view leaves[] = {{.type = FERRY_TYPE_TOKEN},
                         {NULL, FERRY_TYPE_U8, 1, (int64_t[]){0}, NULL}};
  ferry_pjrt_argument argument = {.leaves = leaves, .leaf_count = 2};
  ferry_buffer *results[2];
  assert_ok(rig_run(same, &argument, 1, NULL, results, 2));
  rig_assert_shape(ferry_buffer_shape(results[0]), "token[]");
  rig_assert_shape(ferry_buffer_shape(results[1]), "u8[0]{0}");
  ferry_pjrt_argument again[] = {{.buffer = results[0], .donate = true},
                                 {.buffer = results[1], .donate = true}};
  assert_ok(rig_run(same, again, 2, NULL, NULL, 0));
}

static void a_program_may_take_and_give_nothing(void **state) {
  (void)state;
  ferry_pjrt_executable *nothing = rig_compile("func.func @main() { return }", 0);
  rig_assert_shape(ferry_pjrt_executable_result_shape(nothing), "()");
  assert_ok(rig_run(nothing, NULL, 0, NULL, NULL, 0));
}

static void wrong_arguments_are_refused(void **state) {
  (void)state;
  ferry_pjrt_executable *add = rig_compile(ADD, 0);
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1)), FROM_HOST(VECTOR(2))};
  assert_fails(rig_run(add, arguments, 1, NULL, NULL, 0), FERRY_INVALID_ARGUMENT, "have 1 leaves",
               "takes 2");
  assert_fails(rig_run(add, NULL, 2, NULL, NULL, 0), FERRY_INVALID_ARGUMENT, "arguments is null");

  // The plugin itself would take these two, which have the right size.
  ferry_view floats = {(float[4]){0}, FERRY_TYPE_F32, 1, (int64_t[]){4}, NULL};
  arguments[1].leaves = &floats;
  assert_fails(rig_run(add, arguments, 2, NULL, NULL, 0), FERRY_INVALID_ARGUMENT, "argument 1",
               "f32", "s32");
  assert_ok(
      ferry_buffer_allocate(rig.devices[0], rig_shape("s32[2,2]"), NULL, &arguments[1].buffer));
  assert_fails(rig_run(add, arguments, 2, NULL, NULL, 0), FERRY_INVALID_ARGUMENT,
               "parameter 1 is s32[4]{0}", "given s32[2,2]");
  ferry_buffer_release(arguments[1].buffer);

  arguments[1].buffer = rig_upload(1, VECTOR(2));
  assert_fails(rig_run(add, arguments, 2, NULL, NULL, 0), FERRY_INVALID_ARGUMENT, "argument 1",
               "not on the client's device 0");
  ferry_buffer_release(arguments[1].buffer);
}

static void the_plugins_objection_to_an_argument_is_kept(void **state) {
  (void)state;
  if (rig_is_gpu()) {
    print_message("The argument here is host memory.\n");
    skip();
  }
  static _Alignas(64) char memory[64];
  ferry_region misaligned = {.data = memory + 4, .size_bytes = 16};
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1)), {0}};
  assert_ok(ferry_buffer_wrap(rig.devices[0], rig_shape("s32[4]"), &misaligned, 1, NULL,
                              &arguments[1].buffer));
  assert_fails(rig_run(rig_compile(ADD, 0), arguments, 2, NULL, NULL, 0), FERRY_INVALID_ARGUMENT,
               "argument 1", "unaligned");
  ferry_buffer_release(arguments[1].buffer);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(an_argument_comes_from_the_host_or_the_device),
      rig_test(a_tree_fills_a_parameter_with_each_leaf),
      rig_test(a_dynamic_result_is_read_back),
      rig_test(seven_nibbles_pass_both_ways),
      rig_test(six_bit_floats_pass_a_byte_each),
      rig_test(layouts_are_the_programs),
      rig_test(tokens_and_empty_arrays_pass),
      rig_test(a_program_may_take_and_give_nothing),
      rig_test(wrong_arguments_are_refused),
      rig_test(the_plugins_objection_to_an_argument_is_kept),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
