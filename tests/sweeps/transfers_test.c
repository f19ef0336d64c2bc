// Sweeps failures over transfers and dynamic readbacks.
#include "sweeps/sweep.h"

static void round_trip(void) {
  sweep_store(0);
  sweep_assert_stored(0);
}

static ferry_error *see_through(ferry_error *refusal, ferry_event *event) {
  if (refusal != NULL) {
    assert_null(event);
    return refusal;
  }
  the.accepted++;
  ferry_error *error = ferry_event_wait(event, WAIT_LIMIT_NS, NULL);
  ferry_event_release(event);
  assert_int_equal(the.completed, the.accepted);
  return error;
}

static ferry_error *upload_async(cargo *source, size_t number) {
  cargo_pack(source, number);
  ferry_event *event = NULL;
  ferry_error *refusal = ferry_buffer_upload_async(the.buffer, the.stream, source->views,
                                                   source->count, sweep_complete, source, &event);
  if (refusal != NULL) {
    cargo_wipe(source);
  }
  return see_through(refusal, event);
}

static ferry_error *download_async(cargo *target) {
  cargo_wipe(target);
  ferry_event *event = NULL;
  ferry_error *refusal =
      ferry_buffer_download_async(the.buffer, the.stream, target->views, target->count,
                                  target->dims, sweep_complete, NULL, &event);
  return see_through(refusal, event);
}

static void round_trip_async(void) {
  cargo *target = &the.cargo[1];
  STEP(upload_async(&the.cargo[0], 1));
  STEP(download_async(target));
  assert_true(cargo_matches(the.shape, target->views, target->dims, 1));
}

static void sizes_and_tables(void) {
  const int64_t sizes[] = {2, 5, 3};
  STEP(ferry_buffer_write_tables(the.buffer, the.stream));
  STEP(ferry_buffer_write_sizes(the.buffer, the.stream, sizes, 3));
  ferry_shape *live = NULL;
  STEP(ferry_buffer_read_shape(the.buffer, the.stream, &live));
  char text[64];
  ferry_shape_print(live, text, sizeof text);
  ferry_shape_release(live);
  assert_string_equal(text, "(s32[2]{0}, u8[5,3]{1,0})");
}

#define CHUNKED "(s32[], (u8[70000], u8[0]), s32[100,30])"
#define SMALL_DYNAMIC "(s32[<=6], u8[<=9,3])"
#define LARGE_DYNAMIC "(s32[<=6], u8[<=1000,300])"

int main(void) {
  const struct CMUnitTest tests[] = {
      SWEEP(in_chunks, round_trip, CHUNKED, TIGHT),
      SWEEP(in_chunks_on_a_stream, round_trip_async, CHUNKED, TIGHT | ON_STREAM),
      SWEEP(from_pinned_memory, round_trip_async, CHUNKED, PINNED),
      SWEEP(many_leaves, round_trip, "(" MANY_LEAVES "s32[<=6])", ON_STREAM | PADDED),
      SWEEP(small_dynamic, round_trip_async, SMALL_DYNAMIC, TIGHT),
      SWEEP(large_dynamic, round_trip, LARGE_DYNAMIC, 0),
      SWEEP(large_dynamic_on_a_stream, round_trip_async, LARGE_DYNAMIC, ON_STREAM | PADDED),
      SWEEP(sizes_and_tables, sizes_and_tables, SMALL_DYNAMIC, TIGHT | ON_STREAM),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
