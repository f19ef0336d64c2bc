// Programs with partitions, and with chosen devices, on a real plugin.
#include <stdlib.h>

#include "pjrt/programs.h"
#include "pjrt/rig.h"

// These modules reverse an s32[8], so each of two partitions ends with the other's half.
#define REVERSE(head, sharding)                                                                    \
  "module " head " func.func @main(%x: tensor<8xi32> " sharding ") -> (tensor<8xi32> " sharding    \
  ") {\n"                                                                                          \
  "  %y = stablehlo.reverse %x, dims = [0] : tensor<8xi32>\n"                                      \
  "  return %y : tensor<8xi32> } }"
#define GSPMD(attributes) REVERSE(attributes " {", "{mhlo.sharding = \"{devices=[2]<=[2]}\"}")
#define SHARDY(attributes)                                                                         \
  REVERSE(attributes " { sdy.mesh @mesh = <[\"x\"=2]>",                                            \
          "{sdy.sharding = #sdy.sharding<@mesh, [{\"x\"}]>}")
#define TWO_PARTITIONS "attributes {mhlo.num_partitions = 2 : i32}"
#define TWO_BY_TWO "attributes {mhlo.num_partitions = 2 : i32, mhlo.num_replicas = 2 : i32}"

static ferry_error *try_bytes(const char *program, size_t bytes, ferry_pjrt_compile_options options,
                              ferry_pjrt_executable **out_executable) {
  options.struct_size = sizeof options;
  return ferry_pjrt_executable_compile(rig.client, program, bytes, &options, out_executable);
}

static ferry_pjrt_executable *compile(const char *text, ferry_pjrt_compile_options options) {
  ferry_pjrt_executable *executable;
  assert_ok(try_bytes(text, strlen(text), options, &executable));
  return executable;
}

static ferry_error *refusal(const char *text, ferry_pjrt_compile_options options) {
  ferry_pjrt_executable *executable = NULL;
  ferry_error *error = try_bytes(text, strlen(text), options, &executable);
  assert_null(executable);
  return error;
}

static ferry_pjrt_executable *compile_file(const char *name) {
  size_t bytes;
  char *program = rig_read_file(name, &bytes);
  ferry_pjrt_executable *executable;
  assert_ok(try_bytes(program, bytes, (ferry_pjrt_compile_options){0}, &executable));
  free(program);
  return executable;
}

#define OPTIONS(...) ((ferry_pjrt_compile_options){__VA_ARGS__})
static const ferry_pjrt_compile_options defaults;

static void run_reverse(ferry_pjrt_executable *reverse, ferry_device *const *devices,
                        size_t count) {
  assert_int_equal(ferry_pjrt_executable_partition_count(reverse), 2);
  assert_int_equal(ferry_pjrt_executable_replica_count(reverse), count);
  assert_null(ferry_pjrt_executable_device(reverse, count));
  rig_assert_shape(ferry_pjrt_executable_parameter_shape(reverse), "(s32[4]{0})");
  rig_assert_shape(ferry_pjrt_executable_result_shape(reverse), "(s32[4]{0})");
  ferry_pjrt_argument halves[] = {FROM_HOST(VECTOR(0, 1, 2, 3)), FROM_HOST(VECTOR(4, 5, 6, 7)),
                                  FROM_HOST(VECTOR(8, 9, 10, 11)),
                                  FROM_HOST(VECTOR(12, 13, 14, 15))};
  ferry_buffer *results[4];
  assert_ok(rig_run(reverse, halves, count, NULL, results, count));
  for (size_t i = 0; i < count; i++) {
    assert_ptr_equal(ferry_pjrt_executable_device(reverse, i), devices[i]);
    assert_ptr_equal(ferry_buffer_device(results[i]), devices[i]);
    int32_t first = 4 * (int32_t)(i ^ 1);
    rig_assert_vector(results[i], VECTOR(first + 3, first + 2, first + 1, first));
  }
}

// Takes `reverse`, which must work as it is and after it has been saved.
static void check_reverse(ferry_pjrt_executable *reverse, ferry_device *const *devices,
                          size_t count) {
  run_reverse(reverse, devices, count);
  reverse = rig_reload(reverse);
  run_reverse(reverse, devices, count);
  ferry_pjrt_executable_release(reverse);
}

static void text_gets_the_partitions_that_it_asks_for(void **state) {
  (void)state;
  check_reverse(compile(GSPMD(TWO_PARTITIONS), defaults), rig.devices, 2);
  check_reverse(compile(SHARDY(TWO_PARTITIONS), defaults), rig.devices, 2);
  check_reverse(compile(SHARDY(TWO_BY_TWO), defaults), rig.devices, 4);
}

static void bytecode_gets_the_partitions_that_it_asks_for(void **state) {
  (void)state;
  check_reverse(compile_file("gspmd.mlirbc"), rig.devices, 4);
  check_reverse(compile_file("shardy.mlirbc"), rig.devices, 2);
  ferry_pjrt_executable *whole = compile_file("decoy.mlirbc");
  assert_int_equal(ferry_pjrt_executable_partition_count(whole), 1);
  assert_null(ferry_pjrt_executable_device(whole, 0));
  ferry_pjrt_executable_release(whole);
}

static void the_options_give_what_the_module_leaves_out(void **state) {
  (void)state;
  check_reverse(compile(GSPMD(""), OPTIONS(.partitions = 2)), rig.devices, 2);
  check_reverse(compile(SHARDY(""), OPTIONS(.replicas = 2, .partitions = 2)), rig.devices, 4);
}

static void partitions_run_on_the_chosen_devices(void **state) {
  (void)state;
  ferry_device *chosen[] = {rig.devices[3], rig.devices[1], rig.devices[0], rig.devices[2]};
  check_reverse(compile(GSPMD(TWO_PARTITIONS), OPTIONS(.devices = chosen, .device_count = 2)),
                chosen, 2);
  check_reverse(compile(SHARDY(TWO_PARTITIONS), OPTIONS(.devices = chosen, .device_count = 4)),
                chosen, 4);
}

static void replicas_read_the_feeds_of_their_chosen_devices(void **state) {
  (void)state;
  ferry_infeed *feeds[] = {rig_infeed(3, "in"), rig_infeed(1, "in")};
  ferry_device *chosen[] = {rig.devices[3], rig.devices[1]};
  for (size_t count = 1; count <= 2; count++) {
    ferry_pjrt_executable *add_item =
        rig_reload(compile(ADD_ITEM, OPTIONS(.devices = chosen, .device_count = count)));
    ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1)), FROM_HOST(VECTOR(2))};
    ferry_buffer *sums[2];
    for (size_t i = 0; i < count; i++) {
      rig_put(feeds[i], VECTOR(0, (int32_t)i + 10));
    }
    assert_ok(rig_run(add_item, arguments, count, NULL, sums, count));
    for (size_t i = 0; i < count; i++) {
      assert_ptr_equal(ferry_buffer_device(sums[i]), chosen[i]);
      rig_assert_vector(sums[i], VECTOR((int32_t)i + 1, (int32_t)i + 10));
    }
    ferry_pjrt_executable_release(add_item);
  }
}

static void each_partition_of_a_manual_computation_has_its_own_feed(void **state) {
  (void)state;
  ferry_pjrt_executable *add_item = rig_compile(
      "!vector = tensor<4xi32>\n"
      "module " TWO_PARTITIONS " { sdy.mesh @mesh = <[\"x\"=2]>\n"
      "func.func @main(%x: tensor<8xi32> {sdy.sharding = #sdy.sharding<@mesh, [{\"x\"}]>})\n"
      "    -> (tensor<8xi32> {sdy.sharding = #sdy.sharding<@mesh, [{\"x\"}]>}) {\n"
      "  %y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{\"x\"}]>]\n"
      "      out_shardings=[<@mesh, [{\"x\"}]>] manual_axes={\"x\"} (%half: !vector) {\n"
      "    %item = stablehlo.custom_call @ferry_infeed_read()" FERRY_CALL ",\n"
      "      feed = \"in\", shape = \"s32[4]\"}} : () -> !vector\n"
      "    %sum = stablehlo.add %half, %item : !vector\n"
      "    sdy.return %sum : !vector\n"
      "  } : (tensor<8xi32>) -> tensor<8xi32>\n"
      "  return %y : tensor<8xi32> } }",
      0);
  rig_put(rig_infeed(0, "in"), VECTOR(10));
  rig_put(rig_infeed(1, "in"), VECTOR(20));
  ferry_pjrt_argument halves[] = {FROM_HOST(VECTOR(1)), FROM_HOST(VECTOR(2))};
  ferry_buffer *sums[2];
  assert_ok(rig_run(add_item, halves, 2, NULL, sums, 2));
  rig_assert_vector(sums[0], VECTOR(11));
  rig_assert_vector(sums[1], VECTOR(22));
}

static void a_feed_outside_a_manual_computation_is_refused_with_the_remedy(void **state) {
  (void)state;
  assert_fails(refusal(ADD_ITEM, OPTIONS(.partitions = 2)), FERRY_INTERNAL,
               "inside sdy.manual_computation", "ferry_infeed_read");
}

static void a_value_with_no_annotation_is_whole_on_each_device(void **state) {
  (void)state;
  ferry_pjrt_executable *reverse = rig_compile(REVERSE(TWO_PARTITIONS " {", ""), 0);
  assert_int_equal(ferry_pjrt_executable_replica_count(reverse), 2);
  rig_assert_shape(ferry_pjrt_executable_parameter_shape(reverse), "(s32[8]{0})");
  rig_assert_shape(ferry_pjrt_executable_result_shape(reverse), "(s32[8]{0})");
}

// Takes `reverse`.
static void check_whole(ferry_pjrt_executable *reverse) {
  assert_int_equal(ferry_pjrt_executable_partition_count(reverse), 1);
  assert_null(ferry_pjrt_executable_device(reverse, 0));
  int32_t values[] = {0, 1, 2, 3, 4, 5, 6, 7};
  ferry_view view = {values, FERRY_TYPE_S32, 1, (int64_t[]){8}, NULL};
  ferry_buffer *result;
  assert_ok(rig_run(reverse, &(ferry_pjrt_argument){.leaves = &view, .leaf_count = 1}, 1, NULL,
                    &result, 1));
  assert_ok(ferry_buffer_download(result, NULL, &view, 1, NULL));
  assert_memory_equal(values, ((int32_t[]){7, 6, 5, 4, 3, 2, 1, 0}), sizeof values);
  ferry_buffer_release(result);
  ferry_pjrt_executable_release(reverse);
}

static void shardings_with_no_count_of_partitions_are_ignored(void **state) {
  (void)state;
  const char *unnumbered[] = {
      GSPMD(""), SHARDY(""),
      "func.func @main(%x: tensor<8xi32>) -> tensor<8xi32> {\n"
      "  %y = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = \"{devices=[2]<=[2]}\"}\n"
      "    : (tensor<8xi32>) -> tensor<8xi32>\n"
      "  %z = stablehlo.reverse %y, dims = [0] : tensor<8xi32>\n"
      "  return %z : tensor<8xi32> }"};
  for (size_t i = 0; i < 3; i++) {
    check_whole(rig_reload(compile(unnumbered[i], defaults)));
  }
}

static void a_module_with_partitions_runs_whole_only_on_request(void **state) {
  (void)state;
  check_whole(compile(GSPMD(TWO_BY_TWO), OPTIONS(.partitions = 1)));
  check_whole(compile(SHARDY(TWO_PARTITIONS), OPTIONS(.partitions = 1)));
  assert_fails(refusal(GSPMD("attributes {mhlo.num_partitions = 8 : i32}"), defaults),
               FERRY_INVALID_ARGUMENT, "is 8 devices", "whole only if `partitions` is 1");
  assert_fails(refusal(GSPMD(TWO_PARTITIONS), OPTIONS(.partitions = 4)), FERRY_INVALID_ARGUMENT,
               "mhlo.num_partitions is 2, and `partitions` is 4");
  // executable_build_options { num_partitions: 1 }
  const char one[] = {3 << 3 | 2, 2, 5 << 3, 1};
  assert_fails(
      refusal(GSPMD(TWO_PARTITIONS), OPTIONS(.xla_options = one, .xla_options_bytes = sizeof one)),
      FERRY_INVALID_ARGUMENT, "is 2, and the plugin compiled it for 1");

  const char *aliased = "#two = 2 : i32\n" GSPMD("attributes {mhlo.num_partitions = #two}");
  assert_fails(refusal(aliased, defaults), FERRY_INVALID_ARGUMENT, "cannot read",
               "set `partitions`");
  check_reverse(compile(aliased, OPTIONS(.partitions = 2)), rig.devices, 2);
}

// On one partition XLA would compile this, and leave out the sum.
static void a_manual_computation_does_not_run_whole(void **state) {
  (void)state;
  const char *sum =
      "!vector = tensor<4xi32>\n"
      "module " TWO_PARTITIONS " { func.func @main(%x: !vector) -> !vector {\n"
      "  %a = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = \"{replicated}\"}\n"
      "    : (!vector) -> !vector\n"
      "  %b = stablehlo.custom_call @SPMDFullToShardShape(%a) {mhlo.sharding = \"{manual}\"}\n"
      "    : (!vector) -> !vector\n"
      "  %c = \"stablehlo.all_reduce\"(%b) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>,\n"
      "      channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,\n"
      "      use_global_device_ids}> ({ ^add(%i: tensor<i32>, %j: tensor<i32>):\n"
      "    %k = stablehlo.add %i, %j : tensor<i32>\n"
      "    stablehlo.return %k : tensor<i32> }) : (!vector) -> !vector\n"
      "  %d = stablehlo.custom_call @Sharding(%c) {mhlo.sharding = \"{manual}\"}\n"
      "    : (!vector) -> !vector\n"
      "  %e = stablehlo.custom_call @SPMDShardToFullShape(%d) {mhlo.sharding = \"{replicated}\"}\n"
      "    : (!vector) -> !vector\n"
      "  return %e : !vector } }";
  assert_int_equal(ferry_pjrt_executable_partition_count(rig_compile(sum, 0)), 2);
  assert_fails(refusal(sum, OPTIONS(.partitions = 1)), FERRY_INVALID_ARGUMENT,
               "SPMDFullToShardShape for its 2 partitions", "cannot run whole");
}

static void a_module_with_replicas_alone_still_runs_on_any_device(void **state) {
  (void)state;
  ferry_pjrt_executable *reverse = rig_compile(
      REVERSE("attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 2 : i32} {", ""), 0);
  assert_int_equal(ferry_pjrt_executable_replica_count(reverse), 1);
  assert_null(ferry_pjrt_executable_device(reverse, 0));
}

static void impossible_placements_are_refused(void **state) {
  (void)state;
  assert_fails(refusal(GSPMD(TWO_PARTITIONS), OPTIONS(.replicas = 3)), FERRY_INVALID_ARGUMENT,
               "3 x 2, is 6 devices, and the client has 4");
  assert_fails(refusal(ADD, OPTIONS(.replicas = UINT64_C(1) << 63, .partitions = 2)),
               FERRY_INVALID_ARGUMENT, "the client has 4");
  assert_fails(refusal(GSPMD(TWO_PARTITIONS), OPTIONS(.devices = rig.devices, .device_count = 3)),
               FERRY_INVALID_ARGUMENT, "is 2, and `devices` lists 3");
  assert_fails(refusal(ADD, OPTIONS(.device_count = 1)), FERRY_INVALID_ARGUMENT, "is null");
  ferry_device *chosen[] = {rig.devices[2], rig.devices[2]};
  assert_fails(refusal(ADD, OPTIONS(.devices = chosen, .device_count = 2)), FERRY_INVALID_ARGUMENT,
               "devices[0] and devices[1] are the same");
  chosen[1] = NULL;
  assert_fails(refusal(ADD, OPTIONS(.devices = chosen, .device_count = 2)), FERRY_INVALID_ARGUMENT,
               "devices[1] is not one of the client's");
  // executable_build_options { device_assignment {} }
  const char assignment[] = {3 << 3 | 2, 2, 9 << 3 | 2, 0};
  assert_fails(refusal(ADD, OPTIONS(.devices = chosen, .device_count = 1, .xla_options = assignment,
                                    .xla_options_bytes = sizeof assignment)),
               FERRY_INVALID_ARGUMENT, "both `devices` and xla_options");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test_on_four(text_gets_the_partitions_that_it_asks_for),
      rig_test_on_four(bytecode_gets_the_partitions_that_it_asks_for),
      rig_test_on_four(the_options_give_what_the_module_leaves_out),
      rig_test_on_four(partitions_run_on_the_chosen_devices),
      rig_test_on_four(replicas_read_the_feeds_of_their_chosen_devices),
      rig_test_on_four(each_partition_of_a_manual_computation_has_its_own_feed),
      rig_test_on_four(a_feed_outside_a_manual_computation_is_refused_with_the_remedy),
      rig_test_on_four(a_value_with_no_annotation_is_whole_on_each_device),
      rig_test_on_four(shardings_with_no_count_of_partitions_are_ignored),
      rig_test_on_four(a_module_with_partitions_runs_whole_only_on_request),
      rig_test_on_four(a_manual_computation_does_not_run_whole),
      rig_test_on_four(a_module_with_replicas_alone_still_runs_on_any_device),
      rig_test_on_four(impossible_placements_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
