// Buffers, index tables, and transfers that block or not.
#include "conformance/rig.h"

static void index_tables_hold_the_childrens_addresses(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("(f32[3], (s8[5], (), u8[0]), token[], s32[<=2])");
  ferry_buffer *uploaded = rig_buffer_holding(shape, rig_value(shape, NULL, DENSE));
  ferry_buffer *bare = rig_buffer(shape);
  assert_ok(ferry_buffer_write_tables(bare, rig.stream));

  ferry_buffer *buffers[] = {uploaded, bare};
  for (size_t i = 0; i < COUNT_OF(buffers); i++) {
    const ferry_region *leaves = ferry_buffer_leaves(buffers[i]);
    const ferry_region *tables = ferry_buffer_tables(buffers[i]);
    void *root[] = {leaves[0].data, tables[1].data, NULL, leaves[4].data};
    void *inner[] = {leaves[1].data, NULL, NULL};
    void *actual[4];
    assert_int_equal(tables[0].size_bytes, sizeof root);
    rig_peek(actual, tables[0].data, sizeof root);
    assert_memory_equal(actual, root, sizeof root);
    rig_peek(actual, tables[1].data, sizeof inner);
    assert_memory_equal(actual, inner, sizeof inner);
    assert_int_equal(tables[2].size_bytes, 0);
  }
}

static void a_tuple_shares_one_batch_and_one_wait(void **state) {
  (void)state;
  ferry_shape *shape = rig_repeat("f32[1024]", 100);
  value *sent = rig_value(shape, NULL, DENSE);
  value *received = rig_blank(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  rig_count_from_here();
  assert_ok(ferry_buffer_upload(buffer, NULL, sent->views, 100));
  assert_counted(host_waits, 1);
  assert_counted(copy_submissions, 1);
  rig_count_from_here();
  assert_ok(ferry_buffer_download(buffer, rig.stream, received->views, 100, NULL));
  assert_counted(host_waits, 1);
  assert_counted(copy_submissions, 1);
  assert_true(value_matches(sent, received->views));
}

static void zero_strides_broadcast(void **state) {
  (void)state;
  int16_t row[] = {1, 2, 3};
  ferry_view view = {&row[2], FERRY_TYPE_S16, 2, (const int64_t[]){2, 3}, (const int64_t[]){0, -2}};
  ferry_buffer *buffer = rig_buffer(rig_shape("s16[2,3]{0,1}"));
  assert_ok(ferry_buffer_upload(buffer, NULL, &view, 1));
  int16_t actual[6];
  rig_peek(actual, ferry_buffer_leaves(buffer)->data, sizeof actual);
  assert_memory_equal(actual, ((const int16_t[]){3, 3, 2, 2, 1, 1}), sizeof actual);
}

static void sign_extended_subbyte_values_are_masked(void **state) {
  (void)state;
  int8_t values[] = {-1, 7, -8, 0, 3, -3, -2};
  ferry_view view = {values, FERRY_TYPE_S4, 1, (const int64_t[]){7}, NULL};
  ferry_buffer *buffer = rig_buffer(rig_shape("s4[7]{0:E(4)}"));
  assert_ok(ferry_buffer_upload(buffer, NULL, &view, 1));
  uint8_t packed[4];
  rig_peek(packed, ferry_buffer_leaves(buffer)->data, sizeof packed);
  assert_memory_equal(packed, ((const uint8_t[]){0x7F, 0x08, 0xD3, 0x0E}), sizeof packed);
}

static void an_asynchronous_transfer_waits_its_turn_on_the_stream(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("(f32[<=50,3]{0,1}, s4[7])");
  value *sent = rig_value(shape, (const int64_t[]){20, 3, 7}, STRIDED);
  value *received = rig_blank(shape, NULL, STRIDED);
  ferry_buffer *buffer = rig_buffer(shape);
  assert_ok(ferry_pinned_reserve(rig.manager, MIB));
  completion uploaded = {0};
  completion downloaded = {0};
  ferry_event *event = NULL;
  int64_t live[3] = {0};

  rig_stall();
  rig_count_from_here();
  assert_ok(ferry_buffer_upload_async(buffer, rig.stream, sent->views, 2, note_completion,
                                      &uploaded, NULL));
  assert_ok(ferry_buffer_download_async(buffer, rig.stream, received->views, 2, live,
                                        note_completion, &downloaded, &event));
  assert_counted_on_this_thread(host_waits, 0);
  ferry_event_complete(event, NULL); // Only the transfer can complete its event.
  assert_fails(ferry_event_wait(event, 0, NULL), FERRY_DEADLINE_EXCEEDED, "timed out");
  assert_fails(ferry_event_wait(event, MILLISECOND_NS, NULL), FERRY_DEADLINE_EXCEEDED, "timed out");
  ferry_cancel *cancel = NULL;
  assert_ok(ferry_cancel_create(&cancel));
  ferry_cancel_trigger(cancel, "enough");
  assert_fails(ferry_event_wait(event, FERRY_FOREVER, cancel), FERRY_CANCELLED, "enough");
  ferry_cancel_destroy(cancel);
  assert_int_equal(uploaded.calls + downloaded.calls, 0);
  rig_resume();

  assert_ok(ferry_event_wait(event, FERRY_FOREVER, NULL));
  ferry_event_release(event);
  assert_int_equal(uploaded.calls, 1);
  assert_int_equal(downloaded.calls, 1);
  assert_int_equal(downloaded.code, FERRY_OK);
  assert_false(pthread_equal(downloaded.thread, pthread_self()));
  assert_memory_equal(live, sent->dims, sizeof live);
  assert_true(value_matches(sent, received->views));
}

static void other_transfers_finish_while_a_stream_is_stalled(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[1000]");
  value *sent = rig_value(shape, NULL, DENSE);
  value *received = rig_blank(shape, NULL, DENSE);
  ferry_buffer *stuck = rig_buffer(shape);
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_stream *other = NULL;
  assert_ok(ferry_stream_create(rig.device, &other));
  assert_ok(ferry_pinned_reserve(rig.manager, MIB));

  rig_stall();
  ferry_event *events[3];
  assert_ok(ferry_buffer_upload_async(stuck, rig.stream, sent->views, 1, NULL, NULL, &events[0]));
  assert_ok(ferry_buffer_upload_async(buffer, NULL, sent->views, 1, NULL, NULL, &events[1]));
  assert_ok(ferry_event_wait(events[1], FERRY_FOREVER, NULL));
  assert_ok(
      ferry_buffer_download_async(buffer, other, received->views, 1, NULL, NULL, NULL, &events[2]));
  assert_ok(ferry_event_wait(events[2], FERRY_FOREVER, NULL));
  assert_true(value_matches(sent, received->views));
  assert_fails(ferry_event_wait(events[0], 0, NULL), FERRY_DEADLINE_EXCEEDED, "timed out");
  rig_resume();

  for (size_t i = 0; i < COUNT_OF(events); i++) {
    assert_ok(ferry_event_wait(events[i], FERRY_FOREVER, NULL));
    ferry_event_release(events[i]);
  }
  ferry_stream_destroy(rig.device, other);
}

typedef struct arena {
  char *next;
  int allocations;
  int frees;
  int allowed;
  int64_t memory_spaces;
} arena;

static ferry_error *arena_allocate(void *context, int32_t ordinal, size_t bytes,
                                   int64_t memory_space, void **out_data) {
  (void)ordinal;
  arena *self = context;
  if (self->allocations == self->allowed) {
    return ferry_error_create(FERRY_RESOURCE_EXHAUSTED, "the arena is full");
  }
  self->allocations++;
  self->memory_spaces += memory_space;
  *out_data = self->next;
  self->next += bytes + 300;
  return NULL;
}

static void arena_free(void *context, int32_t ordinal, void *data, size_t bytes) {
  (void)ordinal;
  (void)data;
  (void)bytes;
  ((arena *)context)->frees++;
}

static void a_borrowed_allocator_gets_back_all_that_it_gave(void **state) {
  (void)state;
  char *memory = ferry_buffer_leaves(rig_buffer(rig_shape("u8[4096]")))->data;
  ferry_shape *shape = rig_shape("(f32[3]{0:S(1)}, u8[0], (s32[<=4]))");
  value *sent = rig_value(shape, NULL, DENSE);
  for (int allowed = 0; allowed <= 4; allowed++) {
    arena heap = {.next = memory, .allowed = allowed};
    ferry_allocator allocator = {sizeof allocator, &heap, arena_allocate, arena_free};
    ferry_buffer *buffer = NULL;
    ferry_error *error = ferry_buffer_allocate(rig.device, shape, &allocator, &buffer);
    if (allowed < 4) {
      assert_fails(error, FERRY_RESOURCE_EXHAUSTED, "the arena is full");
    } else {
      assert_ok(error);
      assert_ok(ferry_buffer_upload(buffer, NULL, sent->views, 3));
      assert_holds(buffer, sent);
      assert_int_equal(heap.memory_spaces, 1);
      ferry_buffer_release(buffer);
    }
    assert_int_equal(heap.frees, allowed);
  }
}

static void count_release(void *context) {
  note_completion(context, NULL);
}

static void a_transfer_in_flight_keeps_wrapped_memory(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[100]");
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *owner = rig_buffer(shape);
  assert_ok(ferry_pinned_reserve(rig.manager, MIB));
  completion released = {0};
  ferry_wrap_options options = {sizeof options, .release = count_release, &released};
  ferry_buffer *buffer = NULL;
  assert_ok(ferry_buffer_wrap(rig.device, shape, ferry_buffer_leaves(owner), 1, &options, &buffer));

  rig_stall();
  assert_ok(ferry_buffer_upload_async(buffer, rig.stream, sent->views, 1, NULL, NULL, NULL));
  ferry_buffer_release(buffer);
  assert_int_equal(released.calls, 0);
  rig_resume();
  await_completion(&released);
  assert_holds(owner, sent);
  assert_int_equal(released.calls, 1);
}

static void a_transfer_writes_nothing_between_borrowed_leaves(void **state) {
  (void)state;
  uint8_t bytes[64];
  memset(bytes, UNTOUCHED, sizeof bytes);
  char *memory = ferry_buffer_leaves(rig_buffer(rig_shape("u8[64]")))->data;
  rig_poke(memory, bytes, sizeof bytes);
  ferry_shape *shape = rig_shape("(u8[3], u8[5])");
  ferry_region regions[] = {{memory + 1, 3, NULL}, {memory + 9, 5, NULL}};
  ferry_buffer *buffer = NULL;
  assert_ok(ferry_buffer_wrap(rig.device, shape, regions, 2, NULL, &buffer));
  assert_null(ferry_buffer_tables(buffer));
  value *sent = rig_value(shape, NULL, DENSE);
  assert_ok(ferry_buffer_upload(buffer, rig.stream, sent->views, 2));
  ferry_buffer_release(buffer);

  memcpy(bytes + 1, sent->views[0].data, 3);
  memcpy(bytes + 9, sent->views[1].data, 5);
  uint8_t actual[64];
  rig_peek(actual, memory, sizeof actual);
  assert_memory_equal(actual, bytes, sizeof bytes);
}

static void a_borrowed_stream_may_go_as_soon_as_it_has_drained(void **state) {
  (void)state;
  rig_need_standin();
  ferry_shape *shape = rig_shape("f32[<=100000]");
  value *sent = rig_value(shape, NULL, DENSE);
  value *received = rig_blank(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_stream *stream = rig.standin->stream_create(0);
  ferry_event *event = NULL;
  assert_ok(ferry_buffer_upload_async(buffer, stream, sent->views, 1, NULL, NULL, NULL));
  assert_ok(
      ferry_buffer_download_async(buffer, stream, received->views, 1, NULL, NULL, NULL, &event));
  rig.standin->stream_destroy(stream);
  assert_ok(ferry_event_wait(event, FERRY_FOREVER, NULL));
  ferry_event_release(event);
  assert_true(value_matches(sent, received->views));
}

static void a_fill_sets_its_range_and_takes_no_staging(void **state) {
  (void)state;
  char *data = ferry_buffer_leaves(rig_buffer(rig_shape("u8[8]")))->data;
  assert_ok(ferry_stream_fill(rig.device, NULL, data, 'a', 8));
  rig_stall();
  assert_ok(ferry_stream_fill(rig.device, rig.stream, data + 1, 'b', 5));
  assert_ok(ferry_stream_fill(rig.device, rig.stream, data + 3, 'c', 1));
  assert_ok(ferry_stream_fill(rig.device, rig.stream, NULL, 'd', 0));
  assert_fails(ferry_stream_fill(rig.device, rig.stream, NULL, 'd', 1), FERRY_INVALID_ARGUMENT,
               "data is null");
  assert_int_equal(rig_pinned_stats().acquisitions, 0);
  rig_resume();
  char bytes[8];
  rig_peek(bytes, data, sizeof bytes);
  assert_memory_equal(bytes, "abbcbbaa", sizeof bytes);
}

DEFINE_GROUP(transfers, RIG_TEST(index_tables_hold_the_childrens_addresses),
             RIG_TEST(a_tuple_shares_one_batch_and_one_wait), RIG_TEST(zero_strides_broadcast),
             RIG_TEST(sign_extended_subbyte_values_are_masked),
             RIG_TEST(an_asynchronous_transfer_waits_its_turn_on_the_stream),
             RIG_TEST(other_transfers_finish_while_a_stream_is_stalled),
             RIG_TEST(a_borrowed_allocator_gets_back_all_that_it_gave),
             RIG_TEST(a_transfer_in_flight_keeps_wrapped_memory),
             RIG_TEST(a_transfer_writes_nothing_between_borrowed_leaves),
             RIG_TEST(a_borrowed_stream_may_go_as_soon_as_it_has_drained),
             RIG_TEST(a_fill_sets_its_range_and_takes_no_staging));
