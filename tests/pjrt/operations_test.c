// What a real plugin compiles but cannot run, or runs only on some platforms.
#include <stdlib.h>

#include "pjrt/front_end.h"
#include "pjrt/programs.h"
#include "xla/hash.h"

#define INFEED(dialect)                                                                            \
  PROGRAM("() -> !vector {\n"                                                                      \
          "  %start = " dialect ".create_token : !" dialect ".token\n"                             \
          "  %item:2 = \"" dialect ".infeed\"(%start) : (!" dialect                                \
          ".token) -> (!vector, !" dialect ".token)\n"                                             \
          "  return %item#0 : !vector }")

// The operation is in a loop's body, so it is not in the entry computation.
#define OUTFEED(dialect)                                                                           \
  PROGRAM("(%x: !vector, %again: tensor<i1>) {\n"                                                  \
          "  %last = stablehlo.while(%more = %again) : tensor<i1>\n"                               \
          "  cond { stablehlo.return %more : tensor<i1> } do {\n"                                  \
          "    %start = " dialect ".create_token : !" dialect ".token\n"                           \
          "    %sent = \"" dialect ".outfeed\"(%x, %start) : (!vector, !" dialect                  \
          ".token) -> !" dialect ".token\n"                                                        \
          "    %not = stablehlo.not %more : tensor<i1>\n"                                          \
          "    stablehlo.return %not : tensor<i1> }\n"                                             \
          "  return }")

static ferry_error *refusal(const char *program, size_t bytes) {
  ferry_pjrt_executable *executable = NULL;
  ferry_error *error = ferry_pjrt_executable_compile(rig.client, program, bytes, NULL, &executable);
  assert_null(executable);
  return error;
}

static void xlas_own_feeds_are_refused_when_compiled(void **state) {
  (void)state;
  const char *infeeds[] = {INFEED("stablehlo"), INFEED("mhlo")};
  const char *outfeeds[] = {OUTFEED("stablehlo"), OUTFEED("mhlo")};
  for (size_t i = 0; i < 2; i++) {
    assert_fails(refusal(infeeds[i], strlen(infeeds[i])), FERRY_UNIMPLEMENTED,
                 "compiling a program", "stablehlo.infeed", "ferry_infeed_read");
    assert_fails(refusal(outfeeds[i], strlen(outfeeds[i])), FERRY_UNIMPLEMENTED,
                 "stablehlo.outfeed", "ferry_outfeed_write");
  }
  size_t bytes;
  char *bytecode = rig_read_file("infeed.mlirbc", &bytes);
  assert_fails(refusal(bytecode, bytes), FERRY_UNIMPLEMENTED, "stablehlo.infeed");
  free(bytecode);
}

// The first release compiled such a program, and saved it in this form.
static void xlas_own_feeds_are_refused_when_loaded(void **state) {
  (void)state;
  PJRT_LoadedExecutable_GetExecutable_Args get = {.loaded_executable =
                                                      front_compile(INFEED("stablehlo"))};
  CALL_PJRT(PJRT_LoadedExecutable_GetExecutable, &get);
  PJRT_Executable_Serialize_Args saved = {.executable = get.executable};
  CALL_PJRT(PJRT_Executable_Serialize, &saved);
  size_t bytes = saved.serialized_bytes_size;
  struct {
    char magic[8];
    uint64_t bytes;
    uint64_t hash;
  } header = {"ferryex1", bytes, fy_hash_bytes(saved.serialized_bytes, bytes)};
  char *file = malloc(sizeof header + bytes);
  memcpy(mempcpy(file, &header, sizeof header), saved.serialized_bytes, bytes);
  saved.serialized_executable_deleter(saved.serialized_executable);
  CALL_PJRT(PJRT_Executable_Destroy, &(PJRT_Executable_Destroy_Args){.executable = get.executable});

  ferry_pjrt_executable *executable;
  assert_fails(
      ferry_pjrt_executable_deserialize(rig.client, file, sizeof header + bytes, &executable),
      FERRY_UNIMPLEMENTED, "deserializing", "stablehlo.infeed");
  free(file);
}

static void names_and_strings_with_those_words_are_accepted(void **state) {
  (void)state;
  ferry_pjrt_executable *program = rig_compile(
      "!vector = tensor<4xi32>\n"
      "module @infeed { // \"stablehlo.infeed\"(%token)\n"
      "  func.func private @outfeed() -> !vector {\n"
      "    %infeed = stablehlo.custom_call @ferry_infeed_read()" FERRY_CALL ",\n"
      "      feed = \"stablehlo.infeed\", shape = \"s32[4]\"}} : () -> !vector loc(\"infeed\")\n"
      "    return %infeed : !vector }\n"
      "  func.func @main() -> !vector {\n"
      "    %outfeed = func.call @outfeed() : () -> !vector loc(\"outfeed\")\n"
      "    return %outfeed : !vector } }",
      0);
  rig_put(rig_infeed(0, "stablehlo.infeed"), VECTOR(1, 2));
  ferry_buffer *item;
  assert_ok(rig_run(program, NULL, 0, NULL, &item, 1));
  rig_assert_vector(item, VECTOR(1, 2));
}

#define COLUMNS "tensor<2x?xi32, #stablehlo.bounds<?, 3>>"

// Gives its argument negated, and the sum of each row's live elements.
static const char row_sums[] = PROGRAM(
    "(%x: " COLUMNS ") -> (" COLUMNS ", tensor<2xi32>) {\n"
    "  %zero = stablehlo.constant dense<0> : tensor<i32>\n"
    "  %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]\n"
    "    : (" COLUMNS ", tensor<i32>) -> tensor<2xi32>\n"
    "  %y = stablehlo.negate %x : " COLUMNS "\n"
    "  return %y, %sums : " COLUMNS ", tensor<2xi32> }");

// The argument counts up from 1.
static void check_row_sums(ferry_pjrt_executable *program, ferry_pjrt_argument argument,
                           int32_t columns) {
  ferry_buffer *results[2];
  assert_ok(rig_run(program, &argument, 1, NULL, results, 2));
  int32_t negated[6];
  int32_t sums[2];
  int64_t live[2];
  ferry_view views[] = {{negated, FERRY_TYPE_S32, 2, (int64_t[]){2, 3}, NULL},
                        {sums, FERRY_TYPE_S32, 1, (int64_t[]){2}, NULL}};
  assert_ok(ferry_buffer_download(results[0], NULL, &views[0], 1, live));
  assert_ok(ferry_buffer_download(results[1], NULL, &views[1], 1, NULL));
  assert_int_equal(live[1], columns);
  assert_memory_equal(negated, ((int32_t[]){-1, -2, -3, -4, -5, -6}),
                      2 * (size_t)columns * sizeof(int32_t));
  assert_int_equal(sums[0], columns * (columns + 1) / 2);
  assert_int_equal(sums[1], sums[0] + columns * columns);
  ferry_buffer_release(results[0]);
  ferry_buffer_release(results[1]);
}

static void a_gpu_takes_dynamic_arguments(void **state) {
  (void)state;
  ferry_pjrt_executable *program = rig_compile(row_sums, 0);
  const ferry_shape *parameters = ferry_pjrt_executable_parameter_shape(program);
  rig_assert_shape(parameters, "(s32[2,<=3]{1,0})");
  int64_t dims[] = {2, 0};
  ferry_view view = {(int32_t[]){1, 2, 3, 4, 5, 6, 7, 8}, FERRY_TYPE_S32, 2, dims, NULL};
  ferry_pjrt_argument from_host = {.leaves = &view, .leaf_count = 1};
  ferry_pjrt_argument on_device = {0};
  assert_ok(ferry_buffer_allocate(rig.devices[0], parameters, NULL, &on_device.buffer));
  for (; dims[1] <= 3; dims[1]++) {
    check_row_sums(program, from_host, (int32_t)dims[1]);
    assert_ok(ferry_buffer_upload(on_device.buffer, NULL, &view, 1));
    check_row_sums(program, on_device, (int32_t)dims[1]);
  }
  ferry_buffer_release(on_device.buffer);
  assert_fails(rig_run(program, &from_host, 1, NULL, NULL, 0), FERRY_INVALID_ARGUMENT, "argument 0",
               "bound");
}

static void assert_four_live(ferry_buffer *buffer, const int32_t *expected) {
  int32_t values[6];
  int64_t live[2];
  ferry_view view = {values, FERRY_TYPE_S32, 2, (int64_t[]){2, 3}, NULL};
  assert_ok(ferry_buffer_download(buffer, NULL, &view, 1, live));
  assert_int_equal(live[1], 2);
  assert_memory_equal(values, expected, LENGTH * sizeof(int32_t));
}

static void an_aliased_dynamic_argument_works_donated_or_not(void **state) {
  (void)state;
  if (!rig_is_gpu()) {
    print_message("The CPU plugin takes no dynamic arguments.\n");
    skip();
  }
  ferry_pjrt_executable *negate =
      rig_compile(PROGRAM("(%unused: !vector, %x: " COLUMNS
                          " {tf.aliasing_output = 0 : i32}) -> " COLUMNS " {\n"
                          "  %y = stablehlo.negate %x : " COLUMNS "\n"
                          "  return %y : " COLUMNS " }"),
                  2);
  ferry_view views[] = {{VECTOR(1, 2, 3, 4), FERRY_TYPE_S32, 2, (int64_t[]){2, 2}, NULL},
                        {VECTOR(5, 6, 7, 8), FERRY_TYPE_S32, 2, (int64_t[]){2, 2}, NULL}};
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(0)),
                                     {.leaves = &views[0], .leaf_count = 1},
                                     FROM_HOST(VECTOR(0)),
                                     {.leaves = &views[1], .leaf_count = 1}};
  ferry_buffer *first[2];
  ferry_buffer *second[2];
  assert_ok(rig_run(negate, arguments, 4, NULL, first, 2));
  arguments[1].buffer = first[0];
  arguments[3].buffer = first[1];
  assert_ok(rig_run(negate, arguments, 4, NULL, second, 2));
  assert_four_live(first[0], VECTOR(-1, -2, -3, -4));
  assert_four_live(first[1], VECTOR(-5, -6, -7, -8));
  assert_four_live(second[1], VECTOR(5, 6, 7, 8));
  ferry_buffer_release(second[0]);
  ferry_buffer_release(second[1]);

  arguments[1].donate = arguments[3].donate = true;
  assert_ok(rig_run(negate, arguments, 4, NULL, second, 2));
  assert_four_live(second[0], VECTOR(1, 2, 3, 4));
  ferry_buffer_release(second[0]);
  ferry_buffer_release(second[1]);
}

static void the_cpu_plugin_says_that_it_takes_no_dynamic_arguments(void **state) {
  (void)state;
  assert_fails(refusal(row_sums, strlen(row_sums)), FERRY_UNIMPLEMENTED,
               "this plugin cannot read a dynamic array from a parameter", "set_dimension_size");
  ferry_pjrt_executable *same =
      rig_compile(PROGRAM("(%x: " COLUMNS ") -> " COLUMNS " { return %x : " COLUMNS " }"), 0);
  ferry_view view = {(int32_t[]){1, 2}, FERRY_TYPE_S32, 2, (int64_t[]){2, 1}, NULL};
  assert_fails(
      rig_run(same, &(ferry_pjrt_argument){.leaves = &view, .leaf_count = 1}, 1, NULL, NULL, 0),
      FERRY_UNIMPLEMENTED, "parameter 0 is dynamic, and this plugin takes no dynamic argument");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      front_test(xlas_own_feeds_are_refused_when_compiled),
      front_test(xlas_own_feeds_are_refused_when_loaded),
      front_test(names_and_strings_with_those_words_are_accepted),
      front_test(an_aliased_dynamic_argument_works_donated_or_not),
      rig_is_gpu()
          ? (struct CMUnitTest)front_test(a_gpu_takes_dynamic_arguments)
          : (struct CMUnitTest)front_test(the_cpu_plugin_says_that_it_takes_no_dynamic_arguments),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
