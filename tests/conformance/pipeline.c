// Transfers that are larger than their staging. The "large" group has them at full size.
#include <stdlib.h>
#include <sys/mman.h>

#include "conformance/rig.h"

#define MOST_STAGING_BYTES (64 * MIB)
#define MOST_QUEUED_BYTES (8 * MIB)

static ferry_shape *bytes_shape(size_t bytes) {
  char text[32];
  (void)snprintf(text, sizeof text, "u8[%zu]", bytes);
  return rig_shape(text);
}

// How many of the stand-in's entries of one kind found at least `pending` copies in flight.
static size_t count_overlaps(standin_happening what, uint64_t pending) {
  standin_entry *entries = rig_memory(STANDIN_LOG_ENTRIES * sizeof *entries);
  size_t count = rig.standin->read_log(entries, STANDIN_LOG_ENTRIES);
  size_t overlaps = 0;
  for (size_t i = 0; i < count; i++) {
    overlaps += entries[i].what == what && entries[i].copies_pending >= pending;
  }
  return overlaps;
}

// Only then does the log show all that ferry has queued, rather than what happens to be left.
static bool runs_work_late(void) {
  return rig.standin != NULL && rig.standin->settings().schedule == STANDIN_LATE;
}

static void assert_overlapped(standin_happening what, uint64_t pending, uint64_t fewest_copies) {
  if (runs_work_late()) {
    uint64_t copies = rig.standin->counters().copies;
    assert_true(copies >= fewest_copies);
    assert_int_equal(count_overlaps(what, pending), copies - 1);
  }
  assert_counted(pageable_copies, 0);
}

static void check_pipeline(size_t bytes, uint64_t fewest_copies) {
  ferry_shape *shape = bytes_shape(bytes);
  value *sent = rig_value(shape, NULL, DENSE);
  value *received = rig_blank(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  rig_count_from_here();
  assert_ok(ferry_buffer_upload(buffer, rig.stream, sent->views, 1));
  assert_overlapped(STANDIN_COPY_QUEUED, 2, fewest_copies);
  rig_count_from_here();
  assert_ok(ferry_buffer_download(buffer, rig.stream, received->views, 1, NULL));
  assert_overlapped(STANDIN_WAIT_ENDED, 1, fewest_copies);
  assert_true(value_matches(sent, received->views));
  assert_in_range(rig_pinned_stats().peak_reserved_bytes, 0, MOST_STAGING_BYTES);
}

static void host_copies_overlap_the_devices(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = MIB});
  check_pipeline(5 * MIB + 3, 3);
}

static void they_overlap_from_half_a_mebibyte(void **state) {
  (void)state;
  check_pipeline(512 * KIB, 2);
  check_pipeline(MIB + 1, 4);
  check_pipeline(4 * MIB, 4);
}

// Large enough for many chunks, with leaves that end at odd places in them.
#define PACED_SHAPE "(u8[9437187], u8[70], u8[5000000], s16[301,9]{0,1}, u8[12582912], u8[1])"

enum {
  PACED_LEAVES = 6
};

// Gives the value's views, with each leaf in the mask moved to pinned memory.
static ferry_block *pin_leaves(const value *self, unsigned mask, ferry_view *out_views) {
  ferry_block *block = NULL;
  assert_ok(ferry_pinned_acquire(rig.manager, 27 * MIB, &block));
  char *next = ferry_block_data(block);
  for (size_t i = 0; i < self->count; i++) {
    out_views[i] = self->views[i];
    if ((mask >> i) & 1) {
      out_views[i].data = memcpy(next, self->memory[i], self->memory_bytes[i]);
      next += self->memory_bytes[i];
    }
  }
  return block;
}

// A small copy would have waited behind few bytes at any moment, and the link had more work to do
// whenever a wait ended, apart from the last wait of each transfer.
static void assert_paced(size_t transfers) {
  if (!runs_work_late()) {
    return;
  }
  standin_entry *entries = rig_memory(STANDIN_LOG_ENTRIES * sizeof *entries);
  size_t count = rig.standin->read_log(entries, STANDIN_LOG_ENTRIES);
  size_t queued_bytes = 0;
  size_t idle_moments = 0;
  for (const standin_entry *entry = entries; entry < entries + count; entry++) {
    queued_bytes += entry->what == STANDIN_COPY_QUEUED ? entry->bytes : 0;
    queued_bytes -= entry->what == STANDIN_COPY_RAN ? entry->bytes : 0;
    assert_in_range(queued_bytes, 0, MOST_QUEUED_BYTES);
    idle_moments += entry->what == STANDIN_WAIT_ENDED && queued_bytes == 0;
  }
  assert_int_equal(idle_moments, transfers);
}

static void await_event(ferry_event *event) {
  assert_ok(ferry_event_wait(event, FERRY_FOREVER, NULL));
  ferry_event_release(event);
}

static void check_pacing(unsigned pinned_mask, ferry_stream *stream, bool blocks) {
  ferry_shape *shape = rig_shape(PACED_SHAPE);
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_view views[PACED_LEAVES];
  ferry_event *event = NULL;

  ferry_block *block = pin_leaves(sent, pinned_mask, views);
  rig_count_from_here();
  if (blocks) {
    assert_ok(ferry_buffer_upload(buffer, stream, views, PACED_LEAVES));
  } else {
    assert_ok(ferry_buffer_upload_async(buffer, NULL, views, PACED_LEAVES, NULL, NULL, &event));
    assert_counted_on_this_thread(host_waits, 0);
    await_event(event);
  }
  assert_paced(1);
  ferry_block_release(block);

  block = pin_leaves(rig_blank(shape, NULL, DENSE), pinned_mask, views);
  rig_count_from_here();
  if (blocks) {
    assert_ok(ferry_buffer_download(buffer, stream, views, PACED_LEAVES, NULL));
  } else {
    assert_ok(
        ferry_buffer_download_async(buffer, stream, views, PACED_LEAVES, NULL, NULL, NULL, &event));
    assert_counted_on_this_thread(host_waits, 0);
    await_event(event);
  }
  assert_paced(1);
  assert_true(value_matches(sent, views));
  ferry_block_release(block);
  rig_clear();
}

static void large_transfers_are_paced(void **state) {
  (void)state;
  check_pacing(0x00, NULL, true);
  check_pacing(0x00, rig.stream, false);
  check_pacing(0x15, rig.stream, true); // Only the small leaves are staged.
  check_pacing(0x15, NULL, false);
  check_pacing(0x11, NULL, true);
}

static void several_background_transfers_keep_one_pace(void **state) {
  (void)state;
  const size_t bytes = 9 * MIB;
  ferry_shape *shape = bytes_shape(bytes);
  ferry_buffer *buffers[3];
  ferry_event *events[COUNT_OF(buffers)];
  ferry_block *block = NULL;
  assert_ok(ferry_pinned_acquire(rig.manager, COUNT_OF(buffers) * bytes, &block));
  memset(ferry_block_data(block), 1, COUNT_OF(buffers) * bytes);
  for (size_t i = 0; i < COUNT_OF(buffers); i++) {
    buffers[i] = rig_buffer(shape);
  }
  for (int uploads = 1; uploads >= 0; uploads--) {
    rig_count_from_here();
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
      ferry_view view = {(char *)ferry_block_data(block) + i * bytes, FERRY_TYPE_U8, 1,
                         (const int64_t[]){(int64_t)bytes}, NULL};
      assert_ok(uploads
                    ? ferry_buffer_upload_async(buffers[i], NULL, &view, 1, NULL, NULL, &events[i])
                    : ferry_buffer_download_async(buffers[i], NULL, &view, 1, NULL, NULL, NULL,
                                                  &events[i]));
    }
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
      await_event(events[i]);
    }
    assert_counted_on_this_thread(copies, 0);
    assert_paced(COUNT_OF(buffers));
  }
  ferry_block_release(block);
}

// False if the transfer is refused, or fails later.
static bool try_in_background(ferry_buffer *buffer, const ferry_view *view, bool uploads) {
  ferry_event *event = NULL;
  ferry_error *error =
      uploads ? ferry_buffer_upload_async(buffer, NULL, view, 1, NULL, NULL, &event)
              : ferry_buffer_download_async(buffer, NULL, view, 1, NULL, NULL, NULL, &event);
  if (error == NULL) {
    error = ferry_event_wait(event, FERRY_FOREVER, NULL);
    ferry_event_release(event);
  }
  bool has_succeeded = error == NULL;
  ferry_error_destroy(error);
  return has_succeeded;
}

// The stand-in objects if the memory is overwritten while a copy is still queued.
static void a_failed_call_leaves_no_paced_copy_running(void **state) {
  (void)state;
  rig_need_standin();
  const size_t bytes = 8 * MIB + 1;
  ferry_buffer *buffer = rig_buffer(bytes_shape(bytes));
  char *memory = rig.standin->pinned_allocate(bytes);
  ferry_view view = {memory, FERRY_TYPE_U8, 1, (const int64_t[]){(int64_t)bytes}, NULL};
  size_t failures = 0;
  for (uint8_t call = 1, is_past_the_last = 0; !is_past_the_last; call++) {
    rig_count_from_here();
    rig.standin->fail_call(call, 0);
    memset(memory, call, bytes);
    bool has_succeeded = try_in_background(buffer, &view, true);
    memset(memory, 0, bytes);
    has_succeeded = has_succeeded && try_in_background(buffer, &view, false);
    assert_true(!has_succeeded ||
                ((uint8_t)memory[0] == call && memcmp(memory, memory + 1, bytes - 1) == 0));
    failures += !has_succeeded;
    is_past_the_last = rig.standin->counters().injected_failures == 0;
  }
  rig.standin->fail_call(0, 0);
  rig.standin->release(memory);
  assert_in_range(failures, 6, SIZE_MAX); // Each way there are three copies to fail.
}

static void check_on_stalled_stream(const char *text, unsigned pinned_mask) {
  ferry_shape *shape = rig_shape(text);
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_padded_buffer(shape); // It has no table, and no two leaves join.
  ferry_view from[PACED_LEAVES];
  ferry_view to[PACED_LEAVES];
  ferry_block *blocks[] = {pin_leaves(sent, pinned_mask, from),
                           pin_leaves(rig_blank(shape, NULL, DENSE), pinned_mask, to)};
  assert_ok(ferry_pinned_reserve(rig.manager, 128 * MIB));
  ferry_event *event = NULL;
  rig_stall();
  assert_ok(ferry_buffer_upload_async(buffer, rig.stream, from, sent->count, NULL, NULL, NULL));
  assert_ok(
      ferry_buffer_download_async(buffer, rig.stream, to, sent->count, NULL, NULL, NULL, &event));
  rig_resume();
  await_event(event);
  assert_true(value_matches(sent, to));
  ferry_block_release(blocks[0]);
  ferry_block_release(blocks[1]);
  rig_clear();
}

// Each call would never return if it waited for the stream.
static void pacing_blocks_no_call_on_a_borrowed_stream(void **state) {
  (void)state;
  check_on_stalled_stream(PACED_SHAPE, 0x00);
  check_on_stalled_stream(PACED_SHAPE, 0x15);
  // This would fill two chunks exactly, but for what is lost where the first one ends.
  check_on_stalled_stream("(u8[262100], u8[100], u8[262080])", 0x00);
}

static void a_read_only_mapping_goes_through_bounded_chunks(void **state) {
  (void)state;
  const size_t bytes = 17 * MIB;
  ferry_shape *shape = bytes_shape(bytes);
  value *sent = rig_value(shape, NULL, DENSE);
  FILE *file = tmpfile();
  assert_non_null(file);
  assert_int_equal(fwrite(sent->views[0].data, 1, bytes, file), bytes);
  assert_int_equal(fflush(file), 0);
  ferry_view mapped = sent->views[0];
  mapped.data = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, fileno(file), 0);
  assert_ptr_not_equal(mapped.data, MAP_FAILED);

  ferry_buffer *buffer = rig_buffer(shape);
  rig_count_from_here();
  assert_ok(ferry_buffer_upload(buffer, rig.stream, &mapped, 1));
  assert_counted(pageable_copies, 0);
  assert_counted(largest_copy_bytes, 4 * MIB);
  assert_int_equal(munmap(mapped.data, bytes), 0);
  assert_int_equal(fclose(file), 0);
  assert_holds(buffer, sent);
}

static void pinned_memory_is_copied_directly(void **state) {
  (void)state;
  ferry_shape *shape = bytes_shape(MIB);
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_block *block = NULL;
  assert_ok(ferry_pinned_acquire(rig.manager, MIB, &block));
  void *places[] = {ferry_block_data(block),
                    rig.standin ? rig.standin->pinned_allocate(MIB) : NULL};
  for (size_t i = 0; i < COUNT_OF(places) && places[i] != NULL; i++) {
    ferry_view view = sent->views[0];
    view.data = memcpy(places[i], view.data, MIB);
    assert_ok(ferry_buffer_upload(buffer, rig.stream, &view, 1));
    memset(view.data, 0, MIB);
    assert_ok(ferry_buffer_download(buffer, rig.stream, &view, 1, NULL));
    assert_true(value_matches(sent, &view));
    assert_int_equal(rig_pinned_stats().acquisitions, 1);
  }
  if (rig.standin != NULL) {
    rig.standin->release(places[1]);
  }
  ferry_block_release(block);
}

static void relayout_and_packing_need_no_whole_temporary(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 128 * KIB, .strict_pinning = 1});
  ferry_shape *shape = rig_shape("(u16[500,601]{0,1}, s4[<=999,701]{0,1:E(4)})");
  value *sent = rig_value(shape, (const int64_t[]){500, 601, 777, 701}, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  assert_ok(ferry_buffer_upload(buffer, rig.stream, sent->views, 2));
  assert_holds(buffer, sent);
}

DEFINE_GROUP(pipeline, RIG_TEST(host_copies_overlap_the_devices),
             RIG_TEST(they_overlap_from_half_a_mebibyte), RIG_TEST(large_transfers_are_paced),
             RIG_TEST(several_background_transfers_keep_one_pace),
             RIG_TEST(a_failed_call_leaves_no_paced_copy_running),
             RIG_TEST(pacing_blocks_no_call_on_a_borrowed_stream),
             RIG_TEST(a_read_only_mapping_goes_through_bounded_chunks),
             RIG_TEST(pinned_memory_is_copied_directly),
             RIG_TEST(relayout_and_packing_need_no_whole_temporary));

static void a_gibibyte_is_pipelined(void **state) {
  (void)state;
  check_pipeline(GIB, 3);
}

// Row i of the source starts at byte i of one short pattern, so every row differs.
static void more_than_four_gibibytes_fit_the_same_staging(void **state) {
  (void)state;
  const int64_t dims[] = {4200, 1 << 20};
  const uint8_t *pattern = rig_value(bytes_shape(2 * MIB), NULL, DENSE)->memory[0];
  ferry_view view = {(void *)pattern, FERRY_TYPE_U8, 2, dims, (const int64_t[]){1, 1}};
  ferry_buffer *buffer = rig_buffer(rig_shape("u8[<=4201,1048576]"));
  assert_ok(ferry_buffer_upload(buffer, rig.stream, &view, 1));

  uint8_t *received = rig_memory((size_t)(dims[0] * dims[1]));
  view = (ferry_view){received, FERRY_TYPE_U8, 2, dims, NULL};
  int64_t live[2];
  assert_ok(ferry_buffer_download(buffer, rig.stream, &view, 1, live));
  assert_memory_equal(live, dims, sizeof live);
  for (int64_t row = 0; row < dims[0]; row++) {
    assert_int_equal(memcmp(received + row * dims[1], pattern + row, MIB), 0);
  }
  assert_in_range(rig_pinned_stats().peak_reserved_bytes, 0, MOST_STAGING_BYTES);
}

static void waste_is_at_most_an_eighth_up_to_a_gibibyte(void **state) {
  (void)state;
  for (size_t bytes = 128 * MIB + 1; bytes <= GIB + 1; bytes = 2 * bytes - 1) {
    ferry_block *block = NULL;
    assert_ok(ferry_pinned_acquire(rig.manager, bytes, &block));
    assert_in_range(ferry_block_size(block), bytes, bytes + bytes / 8);
    assert_in_range(rig_pinned_stats().reserved_bytes, 0, bytes + bytes / 8);
    ferry_block_release(block);
    assert_ok(ferry_manager_trim(rig.manager));
  }
}

static void a_block_is_never_smaller_than_the_request(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 256 * MIB});
  for (size_t bytes = 150 * MIB; bytes <= 200 * MIB; bytes += 50 * MIB) {
    ferry_block *block = NULL;
    assert_ok(ferry_pinned_acquire(rig.manager, bytes, &block));
    assert_true(ferry_block_size(block) >= bytes);
    memset(ferry_block_data(block), 1, bytes);
    ferry_block_release(block);
  }
  assert_in_range(rig_pinned_stats().peak_reserved_bytes, 0, 256 * MIB);
}

// The suite's timeout caps the time: at this size, anything worse than linear would never finish.
static void the_most_leaves_pass_through_transfers_and_feeds(void **state) {
  (void)state;
  ferry_shape *shape = rig_repeat("u8[<=3]", FERRY_MAX_LEAVES);
  int64_t *live = rig_memory(FERRY_MAX_LEAVES * sizeof *live);
  for (size_t i = 0; i < FERRY_MAX_LEAVES; i++) {
    live[i] = (int64_t)(i % 4);
  }
  value *sent = rig_value(shape, live, DENSE);
  ferry_buffer *buffer = rig_buffer_holding(shape, sent);
  assert_holds(buffer, sent);
  assert_in_range(rig_pinned_stats().peak_reserved_bytes, 0, MOST_STAGING_BYTES);

  ferry_infeed *infeed = rig_infeed((ferry_infeed_options){.shape = shape, .capacity_items = 1});
  ferry_outfeed *outfeed = rig_outfeed((ferry_outfeed_options){.capacity_items = 1});
  assert_ok(ferry_outfeed_reserve(outfeed, shape));
  sent = rig_value(shape, live, DENSE);
  assert_ok(put_value(infeed, shape, sent));
  assert_ok(read_into(infeed, buffer));
  assert_ok(write_from(outfeed, buffer));
  ferry_message *message = take_one(outfeed);
  assert_true(value_matches(sent, ferry_message_leaves(message)));
  ferry_message_release(message);
  assert_in_range(rig_pinned_stats().peak_reserved_bytes, 0, FERRY_MAX_LEAVES * (size_t)256);
}

DEFINE_GROUP(large, RIG_TEST(a_gibibyte_is_pipelined),
             RIG_TEST(more_than_four_gibibytes_fit_the_same_staging),
             RIG_TEST(waste_is_at_most_an_eighth_up_to_a_gibibyte),
             RIG_TEST(a_block_is_never_smaller_than_the_request),
             RIG_TEST(the_most_leaves_pass_through_transfers_and_feeds));
