// What a host callback sees, and what its results become.
#include "callback/calls.h"

typedef struct exchange {
  const value *expected;
  const value *reply;
} exchange;

static ferry_error *check_and_reply(void *context, ferry_call *call) {
  const exchange *self = context;
  assert_ptr_equal(call->device, rig.device);
  assert_null(call->stream);
  assert_int_equal(call->operand_count, self->expected->count);
  for (size_t i = 0; i < call->operand_count; i++) {
    const ferry_view *expected = &self->expected->views[i];
    assert_int_equal(call->operands[i].type, expected->type);
    assert_int_equal(call->operands[i].rank, expected->rank);
    assert_memory_equal(call->operands[i].dims, expected->dims, 8 * (size_t)expected->rank);
  }
  assert_true(value_matches(self->expected, call->operands));
  for (size_t i = 0; i < call->result_count; i++) {
    assert_ok(ferry_call_set_result(call, i, &self->reply->views[i]));
  }
  return NULL;
}

static const int64_t *random_sizes(const ferry_shape *shape) {
  int64_t *sizes = rig_memory(ferry_shape_dim_count(shape) * sizeof *sizes);
  for (size_t i = 0, next = 0; i < ferry_shape_leaf_count(shape); i++) {
    const ferry_shape *leaf = ferry_shape_leaf(shape, i);
    for (int32_t axis = 0; axis < ferry_shape_rank(leaf); axis++) {
      int64_t bound = ferry_shape_dims(leaf)[axis];
      bool is_dynamic = (ferry_shape_dynamic_axes(leaf) >> axis) & 1;
      sizes[next++] = is_dynamic ? (int64_t)random_below(&rig.random, (size_t)bound + 1) : bound;
    }
  }
  return sizes;
}

// Padding and spare bits must be zero, whatever the memory held before.
static void assert_images(ferry_buffer *buffer, const value *expected, bool msb_first) {
  for (size_t i = 0; i < expected->count; i++) {
    const ferry_shape *leaf = ferry_shape_leaf(ferry_buffer_shape(buffer), i);
    const ferry_region *region = &ferry_buffer_leaves(buffer)[i];
    bool is_padded = region->padded_sizes != NULL && ferry_shape_dynamic_axes(leaf) != 0;
    uint8_t *image = rig_memory(region->size_bytes);
    size_t bytes = reference_image(leaf, &expected->views[i], is_padded, msb_first, image);
    size_t whole = region->size_bytes - 4 * (size_t)ferry_shape_rank(leaf);
    assert_bytes(region->data, image, is_padded ? whole : bytes);
  }
}

static void round_trip(const char *text, bool is_padded, ferry_stream *stream, bool msb_first) {
  ferry_buffer *(*make)(const char *) = is_padded ? padded : compacted;
  program self = program_for(FERRY_CALL_HOST, make(text), make(text));
  const ferry_shape *shape = ferry_buffer_shape(self.operands);
  exchange both;
  add_callback("f", check_and_reply, &both);
  for (int turn = 0; turn < 4; turn++) {
    both.expected = rig_value(shape, random_sizes(shape), DENSE);
    both.reply = rig_value(shape, random_sizes(shape), turn == 0 ? DENSE : STRIDED);
    assert_ok(ferry_buffer_upload(self.operands, NULL, both.expected->views, both.reply->count));
    // The second time, the conversion is the one that was kept.
    for (int repeat = 0; repeat < 2; repeat++) {
      const value *dirt = rig_value(shape, NULL, DENSE);
      assert_ok(ferry_buffer_upload(self.results, NULL, dirt->views, dirt->count));
      assert_ok(run_on(&self, stream));
      assert_holds(self.results, both.reply);
      assert_images(self.results, both.reply, msb_first);
    }
  }
  calls_clear();
  rig_clear();
}

static void every_kind_of_leaf_goes_both_ways(void **state) {
  (void)state;
  static const char *const shapes[] = {
      "(f32[], pred[3], c128[2,3], bf16[3,4,5])",
      "(token[], f32[0,3], (s8[5], ()), s4[0]{0:E(4)})",
      "(u16[5,7]{0,1}, s64[2,3,4]{1,2,0})",
      "(s4[7]{0:E(4)}, u2[3,5]{0,1:E(2)}, s4[7], u4[])",
      "(s32[<=6,2], s32[<=6,2]{0,1}, s32[2,<=6], u8[<=3,<=4]{0,1})",
      "(f16[<=3,<=4,<=5]{1,0,2}, u8[2,<=3,2], s4[<=5,<=3]{1,0:E(4)}, f64[<=0])",
  };
  for (size_t i = 0; i < 4 * COUNT_OF(shapes); i++) {
    round_trip(shapes[i / 4], i & 1, i & 2 ? rig.stream : NULL, false);
  }
  rig_restart((ferry_manager_options){.subbyte_order = FERRY_SUBBYTE_MSB});
  round_trip("(s4[7]{0:E(4)}, u2[<=3,<=5]{0,1:E(2)})", true, rig.stream, true);
}

static ferry_error *add_ten_to_the_first_row(void *context, ferry_call *call) {
  (void)context;
  assert_ptr_equal(call->operands[0].data, call->results[0].data);
  assert_ptr_equal(call->operands[1].data, call->results[1].data);
  for (size_t i = 0; i < 2; i++) {
    ((uint8_t *)call->results[0].data)[i] += 10;
    ((uint8_t *)call->results[1].data)[i] += 10;
  }
  return NULL;
}

static void an_aliased_result_starts_as_its_operand(void **state) {
  (void)state;
  add_callback("f", add_ten_to_the_first_row, NULL);
  ferry_buffer *both = compacted("(u8[2,2], u4[2,2]{1,0:E(4)})");
  void *packed = ferry_buffer_leaves(both)[1].data;
  program self = program_for(FERRY_CALL_HOST, both, both);
  for (int on_stream = 0; on_stream < 2; on_stream++) {
    poke(both, "\1\2\3\4", 4);
    rig_poke(packed, "\x21\x43", 2);
    assert_ok(run_on(&self, on_stream ? rig.stream : NULL));
    assert_bytes(data_of(both), "\13\14\3\4", 4);
    assert_bytes(packed, "\xcb\x43", 2);
  }
}

// The operand's own memory, from the element `start` and by other strides.
typedef struct rearrangement {
  size_t start;
  int64_t dims[2];
  int64_t strides[2];
  const char *expected;
} rearrangement;

static ferry_error *rearrange(void *context, ferry_call *call) {
  const rearrangement *how = context;
  char *start = (char *)call->operands[0].data + how->start;
  return ferry_call_set_result(call, 0,
                               &(ferry_view){start, FERRY_TYPE_U8, 2, how->dims, how->strides});
}

static void a_value_may_overlap_its_result(void **state) {
  (void)state;
  rearrangement cases[] = {
      {0, {3, 3}, {3, 1}, "abcdefghi"},    {0, {3, 3}, {1, 3}, "adgbehcfi"},
      {8, {3, 3}, {-3, -1}, "ihgfedcba"},  {3, {3, 3}, {0, 1}, "defdefdef"},
      {3, {2, 3}, {3, 1}, "defghi\0\0\0"}, {1, {3, 2}, {3, 1}, "bc\0ef\0hi\0"},
  };
  ferry_buffer *both = padded("u8[<=3,<=3]");
  program self = program_for(FERRY_CALL_HOST, both, both);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    add_callback("f", rearrange, &cases[i]);
    poke(both, "abcdefghi", 9);
    rig_poke(sizes_of(both), (int32_t[]){3, 3}, 8);
    assert_ok(run(&self));
    assert_bytes(data_of(both), cases[i].expected, 9);
  }
}

static ferry_error *write_two_by_two(void *context, ferry_call *call) {
  (void)context;
  const ferry_view *result = &call->results[0];
  assert_memory_equal(result->dims, ((int64_t[]){3, 4}), 16);
  memset(result->data, '?', 12);
  assert_ok(ferry_call_resize_result(call, 0, (int64_t[]){2, 2}));
  const int64_t *strides = result->byte_strides ? result->byte_strides : (int64_t[]){2, 1};
  for (int64_t i = 0; i < 4; i++) {
    ((char *)result->data)[i / 2 * strides[0] + i % 2 * strides[1]] = (char)('a' + i);
  }
  return NULL;
}

static void a_resized_result_is_written_through_its_view(void **state) {
  (void)state;
  add_callback("f", write_two_by_two, NULL);
  const struct {
    ferry_buffer *buffer;
    const char *expected;
    size_t bytes;
  } cases[] = {
      {compacted("u8[<=3,<=4]"), "abcd", 4},
      {compacted("u8[<=3,<=4]{0,1}"), "acbd", 4},
      {padded("u8[<=3,<=4]"), "ab\0\0cd\0\0\0\0\0\0", 12},
      {padded("u8[<=3,<=4]{0,1}"), "ac\0bd\0\0\0\0\0\0\0", 12},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    program self = program_for(FERRY_CALL_HOST, NULL, cases[i].buffer);
    for (int on_stream = 0; on_stream < 2; on_stream++) {
      assert_ok(run_on(&self, on_stream ? rig.stream : NULL));
      assert_bytes(data_of(self.results), cases[i].expected, cases[i].bytes);
      assert_bytes(sizes_of(self.results), (int32_t[]){2, 2}, 8);
    }
  }
}

static ferry_error *reply_with(void *view, ferry_call *call) {
  return ferry_call_set_result(call, 0, view);
}

static void a_wrong_result_fails_the_call_and_the_next_one_works(void **state) {
  (void)state;
  int32_t elements[8] = {1, 2};
  int64_t dims[] = {1, 2};
  ferry_view view = {elements, FERRY_TYPE_F32, 2, dims, NULL};
  add_callback("f", reply_with, &view);
  program self = program_for(FERRY_CALL_HOST, NULL, compacted("s32[<=3,2]"));
  assert_fails(run(&self), FERRY_INVALID_ARGUMENT, "\"f\"", "result 0", "f32[1,2]", "s32[<=3,2]");
  view.type = FERRY_TYPE_S32;
  dims[0] = 4;
  assert_fails(run(&self), FERRY_INVALID_ARGUMENT, "s32[4,2]", "above its bound");
  dims[0] = dims[1] = 1;
  assert_fails(run(&self), FERRY_INVALID_ARGUMENT, "s32[1,1]", "other dimensions");
  dims[1] = 2;
  assert_ok(run(&self));
  assert_bytes(data_of(self.results), elements, 8);

  program none = program_for(FERRY_CALL_HOST, NULL, NULL);
  assert_fails(run(&none), FERRY_INVALID_ARGUMENT, "no result 0");
  add_callback("f", fail_call, NULL);
  assert_fails(run(&self), FERRY_DATA_LOSS, "calling \"f\": broken");
}

static void impossible_operand_sizes_never_reach_the_function(void **state) {
  (void)state;
  size_t calls = 0;
  add_callback("f", count_call, &calls);
  program self = program_for(FERRY_CALL_HOST, padded("f32[<=4,2]"), NULL);
  const int32_t sizes[][2] = {{5, 2}, {-1, 2}, {4, 1}};
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    rig_poke(sizes_of(self.operands), sizes[i], 8);
    assert_fails(run(&self), FERRY_INVALID_ARGUMENT, "\"f\"", "the operands", "stored size");
  }
  assert_int_equal(calls, 0);
}

// Keeps the positive elements, and returns the first if it is below -10.
static int32_t keep_positive(void *const *operands, void *const *results, int64_t *dims) {
  const int32_t *values = operands[0];
  assert_int_equal(dims[1], 3);
  dims[1] = 0;
  for (int64_t i = 0; i < dims[0]; i++) {
    if (values[i] > 0 && dims[1]++ < 3) {
      ((int32_t *)results[0])[dims[1] - 1] = values[i];
    }
  }
  return values[0] < -10 ? -values[0] : 0;
}

static void a_plain_callback_gets_pointers_and_sizes(void **state) {
  (void)state;
  add_function((ferry_function_options){.name = "f", .plain_callback = keep_positive});
  program self = program_for(FERRY_CALL_HOST, padded("s32[<=5]"), padded("s32[<=3]"));
  rig_poke(sizes_of(self.operands), &(int32_t){4}, 4);
  poke(self.operands, (int32_t[]){-1, 7, 0, 9, 5}, 20);
  assert_ok(run(&self));
  assert_bytes(data_of(self.results), (int32_t[]){7, 9, 0}, 12);
  assert_bytes(sizes_of(self.results), &(int32_t){2}, 4);
  poke(self.operands, (int32_t[]){1, 2, 3, 4}, 16);
  assert_fails(run(&self), FERRY_INVALID_ARGUMENT, "result 0", "is 4", "above its bound");
  poke(self.operands, &(int32_t){-FERRY_DATA_LOSS}, 4);
  assert_fails(run(&self), FERRY_DATA_LOSS, "\"f\"", "returned 15");
  poke(self.operands, &(int32_t){-99}, 4);
  assert_fails(run(&self), FERRY_UNKNOWN, "returned 99");
}

DEFINE_GROUP(callback_values, CALL_TEST(every_kind_of_leaf_goes_both_ways),
             CALL_TEST(an_aliased_result_starts_as_its_operand),
             CALL_TEST(a_value_may_overlap_its_result),
             CALL_TEST(a_resized_result_is_written_through_its_view),
             CALL_TEST(a_wrong_result_fails_the_call_and_the_next_one_works),
             CALL_TEST(impossible_operand_sizes_never_reach_the_function),
             CALL_TEST(a_plain_callback_gets_pointers_and_sizes));
