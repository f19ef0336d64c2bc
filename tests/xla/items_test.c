// Values pass through the handlers in every form that the contract allows.
#include "xla/rig.h"

static ferry_message *take(ferry_outfeed *feed) {
  ferry_message *message;
  size_t count;
  assert_ok(ferry_outfeed_take(feed, 1, FERRY_FOREVER, NULL, &message, &count));
  return message;
}

static void a_loop_moves_items_in_order(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("numbers", "s32[]", 0);
  ferry_outfeed *out = rig_outfeed("numbers", "s32[]", 16, 0);
  void *value = rig_memory(NULL, 4);
  frame *read = rig_read_frame("numbers", value);
  frame *write = rig_write_frame("numbers", value);
  for (int32_t i = 0; i < 10; i++) {
    rig_put(in, i * i);
  }
  for (int32_t i = 0; i < 10; i++) {
    assert_ok(frame_call(read));
    assert_ok(frame_call(write));
  }
  for (int32_t i = 0; i < 10; i++) {
    assert_int_equal(rig_get(out), i * i);
  }
}

static void add_tree(frame_buffers *side, void *floats, void *nibbles) {
  frame_add(side, "f32[2,3]", floats);
  frame_add(side, "u8[0,4]", NULL);
  frame_add(side, "token[]", NULL);
  frame_add(side, "s4[7]", nibbles);
}

static void a_tree_passes_behind_ordering_tokens(void **state) {
  (void)state;
  const char *text = "(f32[2,3]{0,1}, (u8[0,4], token[]), s4[7])";
  const char *device_text = "(f32[2,3]{0,1}, (u8[0,4], token[]), s4[7]{0:E(4)})";
  ferry_infeed *in = rig_infeed("tree", device_text, 0);
  ferry_outfeed *out = rig_outfeed("tree", device_text, 4, 0);
  int8_t small[] = {1, 2, 3, 4, 5, 6, 7};
  ferry_view leaves[] = {
      {(float[]){1, 2, 3, 4, 5, 6}, FERRY_TYPE_F32, 2, (int64_t[]){2, 3}, NULL},
      {NULL, FERRY_TYPE_U8, 2, (int64_t[]){0, 4}, NULL},
      {.type = FERRY_TYPE_TOKEN},
      {small, FERRY_TYPE_S4, 1, (int64_t[]){7}, NULL},
  };
  assert_ok(ferry_infeed_put(in, NULL, leaves, 4, 0, NULL));

  void *floats = rig_memory(NULL, 24);
  void *nibbles = rig_memory(NULL, 4);
  frame *read = rig_feed_frame("ferry_infeed_read", "tree", text);
  frame_add(&read->operands, "token[]", NULL);
  frame_add(&read->results, "token[]", NULL);
  add_tree(&read->results, floats, nibbles);
  assert_ok(frame_call(read));
  rig_assert_memory(floats, (float[]){1, 4, 2, 5, 3, 6}, 24);
  rig_assert_memory(nibbles, (uint8_t[]){0x21, 0x43, 0x65, 0x07}, 4);

  frame *write = rig_feed_frame("ferry_outfeed_write", "tree", text);
  frame_add(&write->operands, "u8[0]", NULL);
  frame_add(&write->operands, "token[]", NULL);
  add_tree(&write->operands, floats, nibbles);
  frame_add(&write->results, "u8[0]", NULL);
  assert_ok(frame_call(write));
  ferry_message *message = take(out);
  assert_true(ferry_shape_equal(ferry_message_shape(message), rig_shape(device_text)));
  assert_memory_equal(ferry_message_leaves(message)[3].data, small, 7);
  ferry_message_release(message);
}

static void assert_live_part(ferry_outfeed *feed) {
  int16_t live[6];
  int64_t dims[2];
  ferry_view view = {live, FERRY_TYPE_S16, 2, (int64_t[]){2, 3}, NULL};
  assert_ok(ferry_outfeed_get(feed, &view, 1, dims, FERRY_FOREVER, NULL));
  assert_memory_equal(dims, ((int64_t[]){2, 2}), sizeof dims);
  assert_memory_equal(live, ((int16_t[]){1, 2, 3, 4}), 8);
}

static void put_live_part(ferry_infeed *feed) {
  ferry_view view = {(int16_t[]){1, 2, 3, 4}, FERRY_TYPE_S16, 2, (int64_t[]){2, 2}, NULL};
  assert_ok(ferry_infeed_put(feed, rig_shape("s16[2,<=3]"), &view, 1, 0, NULL));
}

static void add_untyped(frame_buffers *side, const char *shape_text, void *data) {
  frame_add(side, shape_text, data);
  side->buffers[side->count - 1].dtype = XLA_FFI_DataType_INVALID;
}

static void six_bit_floats_take_a_byte_each_and_may_come_untyped(void **state) {
  (void)state;
  const char *text = "(f6e2m3fn[2,3]{0,1}, f6e3m2fn[])";
  ferry_infeed *in = rig_infeed("narrow", text, 0);
  ferry_outfeed *out = rig_outfeed("narrow", text, 4, 0);
  uint8_t rows[] = {0x01, 0x02, 0x03, 0x3D, 0x3E, 0x3F};
  ferry_view leaves[] = {{rows, FERRY_TYPE_F6E2M3FN, 2, (int64_t[]){2, 3}, NULL},
                         {.data = (uint8_t[]){0x2A}, .type = FERRY_TYPE_F6E3M2FN}};
  assert_ok(ferry_infeed_put(in, NULL, leaves, 2, 0, NULL));

  void *columns = rig_memory(NULL, 6);
  void *scalar = rig_memory(NULL, 1);
  frame *read = rig_feed_frame("ferry_infeed_read", "narrow", text);
  add_untyped(&read->results, "f6e2m3fn[2,3]", columns);
  add_untyped(&read->results, "f6e3m2fn[]", scalar);
  assert_ok(frame_call(read));
  rig_assert_memory(columns, (uint8_t[]){0x01, 0x3D, 0x02, 0x3E, 0x03, 0x3F}, 6);
  rig_assert_memory(scalar, (uint8_t[]){0x2A}, 1);

  frame *write = rig_feed_frame("ferry_outfeed_write", "narrow", text);
  frame_add(&write->operands, "f6e2m3fn[2,3]", columns);
  frame_add(&write->operands, "f6e3m2fn[]", scalar);
  assert_ok(frame_call(write));
  ferry_message *message = take(out);
  assert_true(ferry_shape_equal(ferry_message_shape(message), rig_shape(text)));
  assert_int_equal(*(uint8_t *)ferry_message_leaves(message)[1].data, 0x2A);
  ferry_message_release(message);

  write = rig_feed_frame("ferry_outfeed_write", "narrow", "f6e2m3fn[]");
  frame_add(&write->operands, "f6e3m2fn[]", scalar);
  assert_fails(frame_call(write), FERRY_INVALID_ARGUMENT, "is f6e3m2fn[]", "for f6e2m3fn[]");
  write = rig_feed_frame("ferry_outfeed_write", "narrow", "f8e5m3fnu[]");
  add_untyped(&write->operands, "f8e5m3fnu[]", scalar);
  assert_fails(frame_call(write), FERRY_INVALID_ARGUMENT, "is unknown[]", "for f8e5m3fnu[]");
}

static void a_padded_leaf_has_its_sizes_beside_it(void **state) {
  (void)state;
  put_live_part(rig_infeed("rows", "s16[2,<=3]", 0));
  ferry_outfeed *out = rig_outfeed("rows", "s16[2,<=3]", 4, 0);
  void *data = rig_memory(NULL, 12);
  void *sizes = rig_memory(NULL, 8);
  frame *read = rig_feed_frame("ferry_infeed_read", "rows", "s16[2,<=3]");
  frame_add(&read->results, "s16[2,3]", data);
  frame_add(&read->results, "s32[2]", sizes);
  assert_ok(frame_call(read));
  rig_assert_memory(data, (int16_t[]){1, 2, 0, 3, 4, 0}, 12);
  rig_assert_memory(sizes, (int32_t[]){2, 2}, 8);

  frame *write = rig_feed_frame("ferry_outfeed_write", "rows", "s16[2,<=3]");
  frame_add(&write->operands, "s16[2,3]", data);
  frame_add(&write->operands, "s32[2]", sizes);
  assert_ok(frame_call(write));
  assert_live_part(out);
}

static void a_compacted_leaf_has_its_sizes_at_its_end(void **state) {
  (void)state;
  ferry_infeed *in;
  assert_ok(ferry_infeed_create(
      rig.device, &(ferry_infeed_options){sizeof(ferry_infeed_options), .name = "rows"}, &in));
  put_live_part(in);
  ferry_outfeed *out = rig_outfeed("rows", "s16[2,<=3]", 4, 0);
  char *data = rig_memory(NULL, 20);
  frame *read = rig_feed_frame("ferry_infeed_read", "rows", "s16[2,<=3]");
  frame_set_scalar(read, "compacted", FERRY_TYPE_PRED, true);
  frame_add(&read->results, "s16[2,3]", data);
  assert_ok(frame_call(read));
  rig_assert_memory(data, (int16_t[]){1, 2, 3, 4}, 8);
  rig_assert_memory(data + 12, (int32_t[]){2, 2}, 8);

  frame *write = rig_feed_frame("ferry_outfeed_write", "rows", "s16[2,<=3]");
  frame_set_integer(write, "compacted", 1);
  frame_add(&write->operands, "s16[2,3]", data);
  assert_ok(frame_call(write));
  assert_live_part(out);
  ferry_infeed_release(in);
}

static void try_read_drains_a_closed_feed_then_gives_zeros(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("rows", "s16[2,<=3]", FERRY_FOREVER);
  put_live_part(in);
  ferry_infeed_close(in, NULL);
  void *data = rig_memory(NULL, 12);
  void *sizes = rig_memory(NULL, 8);
  void *flag = rig_memory(NULL, 1);
  frame *read = rig_feed_frame("ferry_infeed_try_read", "rows", "s16[2,<=3]");
  frame_add(&read->results, "s16[2,3]", data);
  frame_add(&read->results, "s32[2]", sizes);
  frame_add(&read->results, "pred[]", flag);

  assert_ok(frame_call(read));
  rig_assert_memory(flag, "\1", 1);
  rig_assert_memory(sizes, (int32_t[]){2, 2}, 8);
  assert_ok(frame_call(read));
  rig_assert_memory(flag, "\0", 1);
  rig_assert_memory(data, (int16_t[6]){0}, 12);
  rig_assert_memory(sizes, (int32_t[]){2, 0}, 8);
}

static void try_read_gives_false_once_at_a_mark_and_read_passes_it(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("epochs", "s32[]", 0);
  for (int32_t i = 1; i <= 2; i++) {
    assert_ok(ferry_infeed_end_epoch(in));
    rig_put(in, i);
  }
  void *data = rig_memory((int32_t[]){9}, 4);
  void *flag = rig_memory("\1", 1);
  frame *try_read = rig_feed_frame("ferry_infeed_try_read", "epochs", "s32[]");
  frame_add(&try_read->results, "s32[]", data);
  frame_add(&try_read->results, "pred[]", flag);
  for (int32_t i = 0; i <= 1; i++) {
    assert_ok(frame_call(try_read));
    rig_assert_memory(flag, (bool[]){i == 1}, 1);
    rig_assert_memory(data, &i, 4);
  }
  assert_ok(frame_call(rig_read_frame("epochs", data)));
  rig_assert_memory(data, (int32_t[]){2}, 4);
}

static void a_failed_read_empties_a_compacted_leaf(void **state) {
  (void)state;
  char *data = rig_memory(NULL, 779);
  frame *read = rig_feed_frame("ferry_infeed_read", "unknown", "(token[], u8[<=3,257])");
  frame_set_integer(read, "compacted", 1);
  frame_set_integer(read, "status", 1);
  frame_add(&read->results, "token[]", NULL);
  frame_add(&read->results, "u8[3,257]", data);
  frame_add(&read->results, "u8[8]", rig_memory(NULL, 8));
  assert_ok(frame_call(read));
  rig_assert_memory(data, (char[771]){0}, 771);
  rig_assert_memory(data + 771, (int32_t[]){0, 257}, 8);
}

static void an_item_may_have_no_leaves(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed("ticks", "()", 0);
  ferry_outfeed *out = rig_outfeed("ticks", "()", 4, 0);
  assert_ok(ferry_infeed_put(in, NULL, NULL, 0, 0, NULL));
  ferry_infeed_close(in, NULL);
  assert_ok(frame_call(rig_feed_frame("ferry_infeed_read", "ticks", "()")));
  void *flag = rig_memory(NULL, 1);
  frame *read = rig_feed_frame("ferry_infeed_try_read", "ticks", "()");
  frame_add(&read->results, "pred[]", flag);
  assert_ok(frame_call(read));
  rig_assert_memory(flag, "\0", 1);

  assert_ok(frame_call(rig_feed_frame("ferry_outfeed_write", "ticks", "()")));
  ferry_message *message = take(out);
  assert_int_equal(ferry_shape_leaf_count(ferry_message_shape(message)), 0);
  ferry_message_release(message);
}

static uint64_t tag_of(frame *write, ferry_outfeed *feed) {
  assert_ok(frame_call(write));
  ferry_message *message = take(feed);
  uint64_t tag = ferry_message_tag(message);
  ferry_message_release(message);
  return tag;
}

static void a_label_comes_back_from_the_tag(void **state) {
  (void)state;
  ferry_outfeed *out = rig_outfeed("log", "s32[]", 4, 0);
  frame *first = rig_write_frame("log", rig_memory(NULL, 4));
  frame *second = rig_write_frame("log", rig_memory(NULL, 4));
  size_t bytes = 0;
  assert_null(ferry_xla_get_label(tag_of(first, out), &bytes));

  frame_set_bytes(first, "label", "a\0b", 3);
  frame_set_bytes(second, "label", "a\0b", 3);
  uint64_t tag = tag_of(first, out);
  assert_int_equal(tag_of(second, out), tag);
  frame_set_bytes(second, "label", "a\0c", 3);
  assert_int_not_equal(tag_of(second, out), tag);
  assert_memory_equal(ferry_xla_get_label(tag, &bytes), "a\0b", 3);
  assert_int_equal(bytes, 3);
}

// A program that is freed and another that is loaded can have their attributes at one address.
static void changed_attributes_at_one_address_are_noticed(void **state) {
  (void)state;
  ferry_outfeed *out = rig_outfeed("log", "s32[]", 4, 0);
  frame *write = rig_write_frame("log", rig_memory(NULL, 4));
  char label[40];
  for (size_t length = 1; length <= sizeof label; length++) {
    frame_set_bytes(write, "label", memset(label, 'a', length), length);
    for (size_t changed = 0; changed < length; changed++) {
      label[changed] = 'b';
      assert_memory_equal(ferry_xla_get_label(tag_of(write, out), NULL), label, length);
    }
  }
}

static void more_sites_than_the_cache_holds_all_work(void **state) {
  (void)state;
  ferry_outfeed *out = rig_outfeed("log", "s32[]", 4, 0);
  static char label[1 << 20];
  frame *writes[20];
  for (int32_t i = 0; i < 20; i++) {
    writes[i] = rig_write_frame("log", rig_memory(&i, 4));
    frame_set_bytes(writes[i], "label", label, sizeof label);
  }
  for (int32_t i = 0; i < 25; i++) {
    assert_ok(frame_call(writes[i % 20]));
    assert_int_equal(rig_get(out), i % 20);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(a_loop_moves_items_in_order),
      rig_test(a_tree_passes_behind_ordering_tokens),
      rig_test(six_bit_floats_take_a_byte_each_and_may_come_untyped),
      rig_test(a_padded_leaf_has_its_sizes_beside_it),
      rig_test(a_compacted_leaf_has_its_sizes_at_its_end),
      rig_test(try_read_drains_a_closed_feed_then_gives_zeros),
      rig_test(try_read_gives_false_once_at_a_mark_and_read_passes_it),
      rig_test(a_failed_read_empties_a_compacted_leaf),
      rig_test(an_item_may_have_no_leaves),
      rig_test(a_label_comes_back_from_the_tag),
      rig_test(changed_attributes_at_one_address_are_noticed),
      rig_test(more_sites_than_the_cache_holds_all_work),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
