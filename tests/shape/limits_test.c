// Each limit from both sides, under a cap on the bytes allocated. CTest's timeout caps the time:
// at these sizes, anything worse than linear would never finish.
#include "base/numbers.h"
#include "shape/shape.h"
#include "shapes.h"
#include "support/failing_malloc.h"

// What a node may cost: itself, and its places in lists.
#define NODE_BYTES (sizeof(ferry_shape) + 64)

// `open`, `count` items with `separator` between them, and `close`. The caller test_frees it.
static char *join(const char *open, const char *item, const char *separator, size_t count,
                  const char *close) {
  char *text =
      test_malloc(strlen(open) + count * (strlen(item) + strlen(separator)) + strlen(close) + 1);
  char *end = stpcpy(text, open);
  for (size_t i = 0; i < count; i++) {
    end = stpcpy(stpcpy(end, i > 0 ? separator : ""), item);
  }
  stpcpy(end, close);
  return text;
}

// The error for a list of `count` items, if any.
static ferry_error *try_list(const char *open, const char *item, size_t count, const char *close) {
  char *text = join(open, item, ",", count, close);
  ferry_error *error = try_parse(text);
  test_free(text);
  return error;
}

static ferry_error *try_nesting(size_t depth, const char *core) {
  char *opening = join("", "(", "", depth, core);
  char *text = join(opening, ")", "", depth, "");
  ferry_error *error = try_parse(text);
  test_free(text);
  test_free(opening);
  return error;
}

static ferry_error *try_tuple_of(const ferry_shape *child, size_t count) {
  const ferry_shape **children = test_malloc(count * sizeof *children);
  for (size_t i = 0; i < count; i++) {
    children[i] = child;
  }
  ferry_shape *tuple = NULL;
  ferry_error *error = ferry_shape_create_tuple(children, count, &tuple);
  ferry_shape_release(tuple);
  test_free(children);
  return error;
}

#define assert_over_limit(call, name, limit)                                                       \
  assert_fails(call, FERRY_INVALID_ARGUMENT, name, "above the limit of " limit)

static void rank(void **state) {
  (void)state;
  malloc_cap(16 * FY_KIB);
  assert_ok(try_list("f32[", "<=1", 64, "]"));
  assert_over_limit(try_list("f32[", "1", 65, "]"), "rank", "64");
  assert_over_limit(try_list("f32[", "1", 1000000, "]"), "rank", "64");

  const int64_t dims[65] = {0};
  ferry_shape *shape;
  assert_over_limit(ferry_shape_create_array(FERRY_TYPE_U8, 65, dims, NULL, &shape), "rank", "64");
  assert_ok(ferry_shape_create_array(FERRY_TYPE_U8, 64, dims, OPTIONS(.dynamic_axes = UINT64_MAX),
                                     &shape));
  assert_int_equal(ferry_shape_device_bytes(shape, 8), 64 * sizeof(int32_t));
  ferry_shape_release(shape);
}

static void tuple_depth_in_text(void **state) {
  (void)state;
  malloc_cap(3 * 256 * NODE_BYTES);
  assert_ok(try_nesting(256, "f32[]"));
  assert_ok(try_nesting(256, ""));
  assert_over_limit(try_nesting(257, "f32[]"), "tuple depth", "256");
  assert_over_limit(try_nesting(257, ""), "position 256", "256");
  assert_over_limit(try_nesting(1000000, "f32[]"), "tuple depth", "256");
}

static void tuple_depth_in_calls(void **state) {
  (void)state;
  malloc_cap(2 * 256 * NODE_BYTES);
  ferry_shape *shape = parse("f32[]");
  for (int depth = 1; depth <= 256; depth++) {
    shape = wrap(shape, 1);
  }
  assert_over_limit(try_tuple_of(shape, 1), "tuple depth", "256");
  ferry_shape_release(shape);
}

static void leaves_in_text(void **state) {
  (void)state;
  const size_t limit = 1 << 20;
  malloc_cap(limit * NODE_BYTES);
  assert_ok(try_list("(", "u8[]", limit, ")"));
  malloc_cap(limit * NODE_BYTES);
  assert_over_limit(try_list("(", "u8[]", limit + 1, ")"), "leaves", "1048576");
  malloc_cap(limit * NODE_BYTES);
  assert_over_limit(try_list("(", "()", 8 * limit, ")"), "leaves", "1048576");
}

static void leaves_in_one_call(void **state) {
  (void)state;
  const size_t limit = 1 << 20;
  malloc_cap(limit * sizeof(void *) + 4 * FY_KIB);
  ferry_shape *leaf = parse("u8[]");
  assert_ok(try_tuple_of(leaf, limit));
  assert_over_limit(try_tuple_of(leaf, limit + 1), "leaves", "1048576");
  ferry_shape_release(leaf);
}

// 2^20 copies of `seed` in 21 nodes.
static ferry_shape *doubled_to_the_limit(const char *seed) {
  ferry_shape *shape = parse(seed);
  for (int i = 0; i < 20; i++) {
    shape = wrap(shape, 2);
  }
  return shape;
}

static void leaves_in_shared_subtrees(void **state) {
  (void)state;
  malloc_cap(64 * NODE_BYTES);
  const char *seeds[] = {"u8[]", "()"};
  for (size_t i = 0; i < FY_COUNT_OF(seeds); i++) {
    ferry_shape *full = doubled_to_the_limit(seeds[i]);
    const ferry_shape *one_more = full;
    while (ferry_shape_child_count(one_more) > 0) {
      one_more = ferry_shape_child(one_more, 0);
    }
    ferry_shape *tuple;
    assert_over_limit(ferry_shape_create_tuple((const ferry_shape *[]){full, one_more}, 2, &tuple),
                      "leaves", "1048576");
    ferry_shape_release(full);
  }
}

// The root and its empty tuples are as many as one chain.
static void tuples_in_text(void **state) {
  (void)state;
  const size_t limit = 1 << 21;
  const size_t chain_depth = 128;
  char *opening = join("", "(", "", chain_depth, "");
  char *chain = join(opening, ")", "", chain_depth, "");
  char *root = join("(", "()", ",", chain_depth - 1, ",");
  malloc_cap(limit * NODE_BYTES);
  assert_ok(try_list(root, chain, limit / chain_depth - 1, ")"));
  malloc_cap(limit * NODE_BYTES);
  assert_over_limit(try_list(root, chain, limit / chain_depth - 1, ",())"), "tuples", "2097152");
  malloc_cap(limit * NODE_BYTES);
  assert_over_limit(try_list("(", chain, 60 * FY_MIB / strlen(chain), ")"), "tuples", "2097152");
  test_free(root);
  test_free(chain);
  test_free(opening);
}

static void tuples_in_shared_subtrees(void **state) {
  (void)state;
  malloc_cap(64 * NODE_BYTES);
  ferry_shape *full = wrap(doubled_to_the_limit("()"), 1);
  assert_int_equal(ferry_shape_tuple_count(full), 1 << 21);
  assert_over_limit(try_tuple_of(full, 1), "tuples", "2097152");
  ferry_shape_release(full);
}

static void walks_at_the_leaf_limit_are_linear(void **state) {
  (void)state;
  const size_t limit = 1 << 20;
  malloc_cap(limit * sizeof(void *) + 512 * NODE_BYTES);
  ferry_shape *shape = doubled_to_the_limit("u8[]");
  ferry_shape *twin = doubled_to_the_limit("u8[]");
  while (shape->depth < 256) {
    shape = wrap(shape, 1);
    twin = wrap(twin, 1);
  }
  assert_true(ferry_shape_equal(shape, twin));
  assert_int_equal(ferry_shape_print(shape, NULL, 0),
                   limit * strlen("u8[]") + (limit - 1) * strlen("(, )") + 236 * strlen("()"));
  for (size_t i = 0; i < limit; i++) {
    assert_int_equal(ferry_shape_type(ferry_shape_leaf(shape, i)), FERRY_TYPE_U8);
  }
  ferry_shape_release(shape);
  ferry_shape_release(twin);
}

static void text_length(void **state) {
  (void)state;
  const size_t limit = 64 * FY_MIB;
  malloc_cap(4 * FY_KIB);
  char *text = test_malloc(limit + 1);
  memset(text, ' ', limit + 1);
  text[0] = '(';
  text[limit - 1] = ')';
  ferry_shape *shape;
  assert_over_limit(ferry_shape_parse(text, limit + 1, &shape), "shape text", "67108864");
  assert_ok(ferry_shape_parse(text, limit, &shape));
  assert_prints(shape, "()");
  ferry_shape_release(shape);
  test_free(text);
}

static void dynamic_bound(void **state) {
  (void)state;
  malloc_cap(4 * FY_KIB);
  assert_ok(try_parse("u8[2147483648,<=2147483647]"));
  assert_over_limit(try_parse("u8[0,<=2147483648]"), "dynamic bound of dimension 1", "2147483647");
}

static void byte_size(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"u8[9223372036854775807]", "u8[4611686018427387904,2]"},
      {"c128[576460752303423487]", "c128[576460752303423488]"},
      {"u8[4294967296,4294967296,0]", "u8[4294967296,4294967296,1]"},
      {"u8[<=1,9223372036854775799]", "u8[<=1,9223372036854775800]"},
      {"s4[9223372036854775807]{0:E(4)}", "s4[4611686018427387904,2]{1,0:E(4)}"},
      {"u8[8]{0:E(9223372036854775807)}", "u8[9]{0:E(9223372036854775807)}"},
      {"u8[0]{0:E(9223372036854775807)}", "u8[17]{0:E(9223372036854775807)}"},
      {"(u8[9223372036854775806], (u8[]))", "(u8[9223372036854775807], (u8[]))"},
      {"(u8[9223372036854775807], u8[0], u8[0])",
       "(u8[9223372036854775807], u8[9223372036854775807], u8[2])"},
  };
  malloc_cap(64 * FY_KIB);
  for (size_t i = 0; i < FY_COUNT_OF(cases); i++) {
    assert_ok(try_parse(cases[i][0]));
    assert_over_limit(try_parse(cases[i][1]), "byte size", "9223372036854775807");
  }
  assert_over_limit(try_parse("u8[0,9223372036854775808]"), "a dimension", "9223372036854775807");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_teardown(rank, malloc_check_empty),
      cmocka_unit_test_teardown(tuple_depth_in_text, malloc_check_empty),
      cmocka_unit_test_teardown(tuple_depth_in_calls, malloc_check_empty),
      cmocka_unit_test_teardown(leaves_in_text, malloc_check_empty),
      cmocka_unit_test_teardown(leaves_in_one_call, malloc_check_empty),
      cmocka_unit_test_teardown(leaves_in_shared_subtrees, malloc_check_empty),
      cmocka_unit_test_teardown(tuples_in_text, malloc_check_empty),
      cmocka_unit_test_teardown(tuples_in_shared_subtrees, malloc_check_empty),
      cmocka_unit_test_teardown(walks_at_the_leaf_limit_are_linear, malloc_check_empty),
      cmocka_unit_test_teardown(text_length, malloc_check_empty),
      cmocka_unit_test_teardown(dynamic_bound, malloc_check_empty),
      cmocka_unit_test_teardown(byte_size, malloc_check_empty),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
