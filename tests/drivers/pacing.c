// A copy engine serves in order, so a large outfeed must leave room for other downloads.
#include "drivers/program.h"

#define LARGE "u8[25165827]" // Three bytes over 24 MiB, so that the last piece is short.
#define LARGE_BYTES (24 * MIB + 3)
#define MOST_BYTES_AHEAD (8 * MIB)
#define SMALL "f32[1024]"
#define SMALL_BYTES (4 * KIB)

typedef struct large_feed {
  ferry_outfeed *feed;
  ferry_buffer *buffer;
  uint8_t *bytes;
} large_feed;

static large_feed prepare_large_feed(void) {
  const ferry_shape *shape = rig_shape(LARGE);
  large_feed large = {rig_outfeed((ferry_outfeed_options){.capacity_items = 2}), rig_buffer(shape),
                      rig_memory(LARGE_BYTES)};
  // The period is prime, so a piece that lands in the wrong place shows.
  for (size_t i = 0; i < LARGE_BYTES; i += 509) {
    large.bytes[i] = (uint8_t)(1 + i % 251);
  }
  rig.standin->poke(ferry_buffer_leaves(large.buffer)->data, large.bytes, LARGE_BYTES);
  assert_ok(ferry_outfeed_reserve(large.feed, shape));
  return large;
}

static void write_large(const large_feed *large, ferry_stream *stream) {
  assert_ok(ferry_outfeed_write(large->feed, stream, ferry_buffer_shape(large->buffer),
                                ferry_buffer_leaves(large->buffer), 1, 0, FERRY_FOREVER, NULL));
}

static void take_large(const large_feed *large) {
  ferry_message *message = take_one(large->feed);
  int difference = memcmp(ferry_message_leaves(message)->data, large->bytes, LARGE_BYTES);
  ferry_message_release(message);
  assert_int_equal(difference, 0);
}

TEST(large_outfeeds_keep_little_in_the_copy_engine) {
  large_feed large = prepare_large_feed();
  ferry_stream *stream = borrow_stream(0);
  rig_count_from_here();
  write_large(&large, stream);
  write_large(&large, stream);
  take_large(&large);
  take_large(&large);
  assert_counted(bytes[STANDIN_DEVICE_TO_HOST], 2 * LARGE_BYTES);
  assert_in_range(rig.standin->peak_backlog_bytes(0, STANDIN_DEVICE_TO_HOST), 1, MOST_BYTES_AHEAD);
}

// The large download is held, so whatever is behind it on a stream or a thread never ends.
TEST(small_work_passes_a_large_outfeed) {
  const program *run = program_create(rig_shape(SMALL));
  large_feed large = prepare_large_feed();
  ferry_stream *stream = borrow_stream(0);
  program_run(run, stream);
  program_run(run, NULL);

  SET(hold_copies_from, 4 * SMALL_BYTES);
  write_large(&large, stream);
  rig.standin->await_blocked(1);
  for (int round = 0; round < 2; round++) {
    program_run(run, stream);
    program_run(run, NULL);
  }
  SET(hold_copies_from, 0);
  take_large(&large);
}

DEFINE_GROUP(pacing, DRIVER_TEST(large_outfeeds_keep_little_in_the_copy_engine),
             DRIVER_TEST(small_work_passes_a_large_outfeed));
