// What ferry reads in a module before the plugin sees it.
#include <stdlib.h>

#include "pjrt/rig.h"
#include "support/failing_malloc.h"
#include "xla/pjrt/mlir.h"

static void assert_facts(fy_mlir_facts facts, int64_t replicas, int64_t partitions,
                         bool uses_shardy) {
  assert_int_equal(facts.replicas, replicas);
  assert_int_equal(facts.partitions, partitions);
  assert_int_equal(facts.uses_shardy, uses_shardy);
}

static void every_spelling_of_the_attributes_is_read(void **state) {
  (void)state;
  const char *texts[] = {
      "module @m attributes {mhlo.num_partitions = 16 : i32, mhlo.num_replicas = 3 : i32} {}",
      "module attributes{mhlo.num_replicas=3,\"mhlo.num_partitions\"=0x10}{}",
      "#loc = loc(\"{(\\\"\")\nmodule attributes {a = {b = \"}\"}, mhlo.num_partitions // = 4 {\n"
      "  = 16 : i64, mhlo.num_replicas = 3} {}",
      "\"builtin.module\"() <{sym_name = \"m\"}> ({ \"a.b\"() {mhlo.num_partitions = 2} : () -> () "
      "})"
      " {mhlo.num_partitions = 16 : i32, mhlo.num_replicas = 3 : i32} : () -> ()"};
  for (size_t i = 0; i < sizeof texts / sizeof texts[0]; i++) {
    assert_facts(fy_mlir_read_text(texts[i]), 3, 16, false);
    // Under ASan this shows that no read passes the end of a text that stops inside a token.
    for (size_t length = 0; length < strlen(texts[i]); length++) {
      char *start = memcpy(calloc(length + 1, 1), texts[i], length);
      assert_false(fy_mlir_read_text(start).uses_shardy);
      free(start);
    }
  }
}

static void what_only_looks_like_them_is_passed_over(void **state) {
  (void)state;
  const char *texts[] = {
      "// module attributes {mhlo.num_partitions = 2} sdy.mesh\nmodule {}",
      "module attributes {note = \"mhlo.num_partitions = 2, #sdy.sharding\"} {}",
      "module attributes {note = \"mhlo.num_partitions\", my.mhlo.num_partitions = 2} {}",
      "module attributes {mhlo.frontend_attributes = {mhlo.num_partitions = \"2\"}} {}",
      "module { func.func @sdy.mesh() attributes {mhlo.num_partitions = 2} { return } }"};
  for (size_t i = 0; i < sizeof texts / sizeof texts[0]; i++) {
    assert_facts(fy_mlir_read_text(texts[i]), 0, 0, false);
  }
}

static void a_value_that_is_no_count_is_unreadable(void **state) {
  (void)state;
  assert_facts(fy_mlir_read_text(
                   "module attributes {mhlo.num_partitions = \"2\", mhlo.num_replicas = -2} {}"),
               FY_MLIR_UNREADABLE, FY_MLIR_UNREADABLE, false);
  assert_facts(
      fy_mlir_read_text("module attributes {mhlo.num_partitions = 2.5, mhlo.num_replicas = 0} {}"),
      FY_MLIR_UNREADABLE, FY_MLIR_UNREADABLE, false);
}

static void shardy_is_known_in_both_of_its_forms(void **state) {
  (void)state;
  assert_true(fy_mlir_read_text("module { sdy.mesh @m = <[\"x\"=2]> }").uses_shardy);
  assert_true(fy_mlir_read_text(
                  "module attributes {mhlo.frontend_attributes = {xla.sdy.meshes = \"{}\"}} {}")
                  .uses_shardy);
}

// It reads an exact copy, so that ASan sees a read past the end.
static fy_mlir_facts read_copy(const char *data, size_t bytes) {
  char *copy = memcpy(malloc(bytes + (bytes == 0)), data, bytes);
  fy_mlir_facts facts;
  assert_ok(fy_mlir_read_bytecode(copy, bytes, &facts));
  free(copy);
  return facts;
}

static const struct {
  const char *name;
  fy_mlir_facts facts;
} files[] = {{"gspmd.mlirbc", {2, 2, false}},       {"shardy.mlirbc", {1, 2, true}},
             {"decoy.mlirbc", {0, 0, false}},       {"infeed.mlirbc", {0, 0, false}},
             {"counts_v0.mlirbc", {3, 300, false}}, {"counts_v6.mlirbc", {3, 300, false}}};

static void bytecode_is_read_and_survives_any_cut_or_changed_byte(void **state) {
  (void)state;
  for (size_t i = 0; i < sizeof files / sizeof files[0]; i++) {
    size_t bytes;
    char *data = rig_read_file(files[i].name, &bytes);
    fy_mlir_facts whole = files[i].facts;
    assert_true(fy_mlir_is_bytecode(data, bytes));
    assert_facts(read_copy(data, bytes), whole.replicas, whole.partitions, whole.uses_shardy);
    for (size_t at = 0; at < bytes; at++) {
      int64_t partitions = read_copy(data, at).partitions;
      assert_true(partitions <= 0 || partitions == whole.partitions);
      for (int change = 0; change < 256; change++) {
        data[at]++;
        assert_true(read_copy(data, bytes).partitions >= FY_MLIR_UNREADABLE);
      }
    }
    free(data);
  }
}

static void a_later_version_of_bytecode_is_not_taken_for_unsharded(void **state) {
  (void)state;
  size_t bytes;
  char *data = rig_read_file("gspmd.mlirbc", &bytes);
  data[4] = 7 << 1 | 1;
  assert_facts(read_copy(data, bytes), FY_MLIR_UNREADABLE, FY_MLIR_UNREADABLE, false);
  free(data);
}

static void each_allocation_may_fail(void **state) {
  (void)state;
  size_t bytes;
  char *data = rig_read_file("gspmd.mlirbc", &bytes);
  size_t blocks = malloc_live_blocks();
  fy_mlir_facts facts;
  ferry_error *error;
  size_t successes = 0;
  for (; malloc_fail_after(successes), (error = fy_mlir_read_bytecode(data, bytes, &facts)) != NULL;
       successes++) {
    assert_fails(error, FERRY_RESOURCE_EXHAUSTED, "memory");
    assert_int_equal(malloc_live_blocks(), blocks);
  }
  assert_false(malloc_has_failed());
  assert_true(successes > 0);
  assert_facts(facts, 2, 2, false);
  free(data);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_spelling_of_the_attributes_is_read),
      cmocka_unit_test(what_only_looks_like_them_is_passed_over),
      cmocka_unit_test(a_value_that_is_no_count_is_unreadable),
      cmocka_unit_test(shardy_is_known_in_both_of_its_forms),
      cmocka_unit_test(bytecode_is_read_and_survives_any_cut_or_changed_byte),
      cmocka_unit_test(a_later_version_of_bytecode_is_not_taken_for_unsharded),
      cmocka_unit_test(each_allocation_may_fail),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
