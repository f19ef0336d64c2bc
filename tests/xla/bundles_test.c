// Version 2 of the contract: small leaves that share one buffer, and so cross as one copy.
#include "xla/rig.h"

// The second leaf is empty, and the fifth has a buffer of its own, which splits the others in two.
static const char *const tree = "(u8[3], f32[0], s32[], f64[2], s32[<=2], pred[], s16[3])";
static const int64_t offsets[] = {0, -1, 16, 32, -1, 48, 64};
enum {
  LEAVES = 7,
  BUNDLE_BYTES = 72,
  COPIES = 4, // One for each half, and the dynamic leaf's elements and sizes.
};

static const ferry_view leaves[LEAVES] = {
    {(uint8_t[]){1, 2, 3}, FERRY_TYPE_U8, 1, (int64_t[]){3}, NULL},
    {NULL, FERRY_TYPE_F32, 1, (int64_t[]){0}, NULL},
    {&(int32_t){-4}, FERRY_TYPE_S32, 0, NULL, NULL},
    {(double[]){5, 6}, FERRY_TYPE_F64, 1, (int64_t[]){2}, NULL},
    {(int32_t[]){7, 8}, FERRY_TYPE_S32, 1, (int64_t[]){2}, NULL},
    {&(uint8_t){1}, FERRY_TYPE_PRED, 0, NULL, NULL},
    {(int16_t[]){9, 10, 11}, FERRY_TYPE_S16, 1, (int64_t[]){3}, NULL},
};
static const size_t leaf_bytes[LEAVES] = {3, 0, 4, 16, 8, 1, 6};

typedef struct item_memory {
  char *bundle;
  void *data;
  void *sizes;
} item_memory;

static item_memory allocate_item(size_t bundle_bytes) {
  return (item_memory){rig_memory(NULL, bundle_bytes), rig_memory(NULL, 8), rig_memory(NULL, 4)};
}

static void set_offsets(frame *call, const char *name, const int64_t *values, size_t count) {
  frame_set_integer(call, "version", 2);
  frame_set(call, name, XLA_FFI_AttrType_ARRAY)->value.array =
      (XLA_FFI_Array){XLA_FFI_DataType_S64, count, (void *)values};
}

static void add_item(frame_buffers *side, const char *bundle_shape, item_memory memory) {
  frame_add(side, "token[]", NULL);
  frame_add(side, bundle_shape, memory.bundle);
  frame_add(side, "f32[0]", NULL);
  frame_add(side, "s32[2]", memory.data);
  frame_add(side, "s32[1]", memory.sizes);
}

static frame *feed_frame(const char *target, item_memory memory) {
  frame *call = rig_feed_frame(target, "tree", tree);
  set_offsets(call, "bundle", offsets, LEAVES);
  add_item(strstr(target, "write") ? &call->operands : &call->results, "u32[18]", memory);
  return call;
}

static void call_with_copies(frame *call, uint64_t copies) {
  uint64_t before = rig.standin ? rig.standin->thread_counters().copies : 0;
  assert_ok(frame_call(call));
  if (rig.standin != NULL) {
    assert_int_equal(rig.standin->thread_counters().copies - before, copies);
  }
}

static void assert_item(item_memory memory, const int64_t *places) {
  for (size_t i = 0; i < LEAVES; i++) {
    if (places[i] >= 0) {
      rig_assert_memory(memory.bundle + places[i], leaves[i].data, leaf_bytes[i]);
    }
  }
  rig_assert_memory(memory.data, leaves[4].data, 8);
  rig_assert_memory(memory.sizes, &(int32_t){2}, 4);
}

static item_memory read_item(void) {
  assert_ok(ferry_infeed_put(rig_infeed("tree", tree, 0), NULL, leaves, LEAVES, 0, NULL));
  item_memory memory = allocate_item(BUNDLE_BYTES);
  call_with_copies(feed_frame("ferry_infeed_read", memory), COPIES);
  return memory;
}

static void neighbours_in_a_bundle_cross_a_feed_as_one_copy(void **state) {
  (void)state;
  ferry_outfeed *out = rig_outfeed("tree", tree, 4, 0);
  item_memory memory = read_item();
  assert_item(memory, offsets);
  call_with_copies(feed_frame("ferry_outfeed_write", memory), COPIES);

  ferry_message *message;
  size_t count;
  assert_ok(ferry_outfeed_take(out, 1, FERRY_FOREVER, NULL, &message, &count));
  for (size_t i = 0; i < LEAVES; i++) {
    assert_memory_equal(ferry_message_leaves(message)[i].data, leaves[i].data, leaf_bytes[i]);
  }
  ferry_message_release(message);
}

static void other_spacing_costs_only_copies(void **state) {
  (void)state;
  static const int64_t spread[] = {16, -1, 48, 64, -1, 80, 112};
  assert_ok(ferry_infeed_put(rig_infeed("tree", tree, 0), NULL, leaves, LEAVES, 0, NULL));
  item_memory memory = allocate_item(120);
  frame *call = rig_feed_frame("ferry_infeed_read", "tree", tree);
  set_offsets(call, "bundle", spread, LEAVES);
  add_item(&call->results, "u32[30]", memory);
  call_with_copies(call, COPIES + 2);
  assert_item(memory, spread);
}

static ferry_error *echo(void *context, ferry_call *call) {
  (void)context;
  ferry_error *error = NULL;
  for (size_t i = 0; error == NULL && i < call->result_count; i++) {
    error = ferry_call_set_result(call, i, &call->operands[i]);
  }
  return error;
}

static void a_callback_has_a_bundle_each_way(void **state) {
  (void)state;
  ferry_function *function;
  ferry_function_options options = {sizeof options, "echo", .callback = echo};
  assert_ok(ferry_function_register(&options, &function));
  frame *call = rig_frame("ferry_host_callback");
  frame_set_string(call, "function", "echo");
  frame_set_string(call, "operands", tree);
  frame_set_string(call, "results", tree);
  set_offsets(call, "operand_bundle", offsets, LEAVES);
  set_offsets(call, "result_bundle", offsets, LEAVES);
  item_memory results = allocate_item(BUNDLE_BYTES);
  add_item(&call->operands, "u32[18]", read_item());
  add_item(&call->results, "u32[18]", results);
  call_with_copies(call, COPIES + COPIES);
  assert_item(results, offsets);
  ferry_function_unregister(function);
}

static void the_end_of_a_feed_zeroes_the_bundle(void **state) {
  (void)state;
  ferry_infeed_close(rig_infeed("tree", tree, 0), NULL);
  item_memory memory = allocate_item(BUNDLE_BYTES);
  frame *call = feed_frame("ferry_infeed_try_read", memory);
  frame_add(&call->results, "pred[]", rig_memory(NULL, 1));
  call_with_copies(call, 0);
  rig_assert_memory(memory.bundle, (char[BUNDLE_BYTES]){0}, BUNDLE_BYTES);
  rig_assert_memory(memory.data, (char[8]){0}, 8);
}

// Each in its own allocation, as far as ferry can tell, and with other data in between.
static void regions_without_the_mark_keep_the_bytes_between_them(void **state) {
  (void)state;
  const char *pair = "(s32[], s32[])";
  ferry_infeed *in = rig_infeed("pair", pair, 0);
  assert_ok(ferry_infeed_put(in, NULL, (ferry_view[]){leaves[2], leaves[2]}, 2, 0, NULL));
  char *memory = rig_memory((int32_t[]){0, 1, 2, 3, 0}, 20);
  ferry_region regions[] = {{memory, 20, NULL}, {memory + 16, 4, NULL}};
  assert_ok(ferry_infeed_read(in, rig.stream, rig_shape(pair), regions, 2, 0, NULL));
  rig_assert_memory(memory, (int32_t[]){-4, 1, 2, 3, -4}, 20);
}

static ferry_error *write_with(int64_t first, int64_t second, int64_t third) {
  frame *call = rig_feed_frame("ferry_outfeed_write", "tree", "(f32[5], f32[5], f32[<=1])");
  set_offsets(call, "bundle", (int64_t[]){first, second, third}, 3);
  frame_add(&call->operands, "u32[12]", NULL);
  frame_add(&call->operands, "f32[1]", NULL);
  frame_add(&call->operands, "s32[1]", NULL);
  return frame_call(call);
}

static void a_damaged_bundle_is_refused(void **state) {
  (void)state;
  ferry_code invalid = FERRY_INVALID_ARGUMENT;
  assert_fails(write_with(0, 32, -1), invalid, "operand 0 is u32[12]", "call for u32[13]");
  assert_fails(write_with(0, 16, -1), invalid, "\"bundle\" puts leaf 1 at 16", "earlier leaf");
  assert_fails(write_with(0, 20, -1), invalid, "leaf 1 at 20", "multiple of 16");
  assert_fails(write_with(-16, 32, -1), invalid, "leaf 0 at -16", "-1 or a multiple");
  assert_fails(write_with(0, INT64_MAX - 15, -1), invalid, "leaf 1", "overflows");
  assert_fails(write_with(0, 32, 64), invalid, "leaf 2", "dynamic");
  assert_fails(write_with(-1, -1, -1), invalid, "bundles nothing");

  frame *call = feed_frame("ferry_outfeed_write", (item_memory){0});
  frame_set_integer(call, "version", 1);
  assert_fails(frame_call(call), invalid, "\"bundle\" is unknown in version 1");
  set_offsets(call, "bundle", offsets, 2);
  assert_fails(frame_call(call), invalid, "2 offsets for 7 leaves");
  frame_set_integer(call, "bundle", 0);
  assert_fails(frame_call(call), invalid, "\"bundle\" is not an array of s64");
  call = rig_frame("ferry_device_call");
  set_offsets(call, "operand_bundle", offsets, LEAVES);
  assert_fails(frame_call(call), invalid, "\"operand_bundle\" is unknown");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(neighbours_in_a_bundle_cross_a_feed_as_one_copy),
      rig_test(other_spacing_costs_only_copies),
      rig_test(a_callback_has_a_bundle_each_way),
      rig_test(the_end_of_a_feed_zeroes_the_bundle),
      rig_test(regions_without_the_mark_keep_the_bytes_between_them),
      rig_test(a_damaged_bundle_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
