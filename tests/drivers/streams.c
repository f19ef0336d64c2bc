// What ferry needs of the streams that it borrows, and what it adds to them.
#include "drivers/program.h"

TEST(on_cuda_borrowed_streams_need_no_relay) {
  if (rig.platform != FERRY_PLATFORM_CUDA) {
    skip();
  }
  const program *run = program_create(rig_shape("f32[1024]"));
  program_run(run, NULL);
  rig_count_from_here();
  ferry_stream *streams[3];
  for (size_t i = 0; i < COUNT_OF(streams); i++) {
    streams[i] = borrow_stream(0);
    program_call(run, streams[i]);
    rig.standin->synchronize(streams[i]);
    rig.standin->stall(streams[i]);
    program_write(run, streams[i]);
  }
  for (size_t i = 0; i < COUNT_OF(streams); i++) {
    rig.standin->resume(streams[i]);
    program_take(run);
  }
  assert_counted(streams_created, 0);
  assert_counted(stream_waits, 0);
}

// The stream is alive throughout such a call, so even HIP's events can be waited for on it.
TEST(a_blocking_transfer_needs_no_relay) {
  const program *run = program_create(rig_shape("f32[1024]"));
  ferry_stream *stream = borrow_stream(0);
  rig_count_from_here();
  assert_ok(ferry_buffer_upload(run->result, stream, run->item->views, 1));
  program_check_result(run, stream);
  assert_counted(stream_waits, 0);
}

static void queue_one_of_each(const program *run, ferry_stream *stream) {
  program_put(run);
  program_read(run, stream);
  program_call(run, stream);
  program_write(run, stream);
}

TEST(a_stream_may_be_gone_before_its_work_is_collected) {
  const program *run = program_create(rig_shape("f32[1024]"));
  for (int round = 0; round < 20; round++) {
    ferry_stream *stream = borrow_stream(0);
    queue_one_of_each(run, stream);
    destroy_borrowed(stream);
    program_take(run);
    program_check_result(run, NULL);
  }
}

TEST(a_stream_may_be_capturing_when_its_work_is_collected) {
  const program *run = program_create(rig_shape("f32[1024]"));
  ferry_stream *stream = borrow_stream(0);
  for (int round = 0; round < 20; round++) {
    queue_one_of_each(run, stream);
    rig.standin->begin_capture(stream, STANDIN_CAPTURE_GLOBAL);
    program_take(run);
    program_put(run);
    program_read(run, NULL);
    assert_true(rig.standin->end_capture(stream));
  }
}

static void run_on_green_and_ordinary_streams(const char *shape) {
  ferry_stream *green = borrow_green_stream(0);
  ferry_stream *ordinary = borrow_stream(0);
  const program *run = program_create(rig_shape(shape));
  for (int round = 0; round < 2; round++) {
    program_run(run, green);
    program_run(run, ordinary);
    program_run(run, NULL);
  }
}

TEST(small_values_cross_on_a_green_contexts_stream) {
  run_on_green_and_ordinary_streams("(f32[1024], s32[3])");
}

// An outfeed downloads these on a stream of ferry's, which is in the primary context.
TEST(large_values_cross_on_a_green_contexts_stream) {
  run_on_green_and_ordinary_streams("f32[100000]");
}

TEST(a_green_stream_of_another_device_is_refused) {
  ferry_stream *stream = borrow_green_stream(1);
  int32_t ordinal = -1;
  assert_ok(ferry_stream_device_ordinal(rig.manager, stream, &ordinal));
  assert_int_equal(ordinal, 1);
  assert_fails(ferry_stream_synchronize(rig.device, stream), FERRY_INVALID_ARGUMENT, "device 1");
}

TEST(a_handle_that_is_issued_again_is_a_new_stream) {
  const program *run = program_create(rig_shape("f32[1024]"));
  ferry_stream *handle = borrow_stream(0);
  program_run(run, handle);
  destroy_borrowed(handle);

  assert_ptr_equal(borrow_stream(1), handle);
  assert_fails(ferry_buffer_upload(run->result, handle, run->item->views, 1),
               FERRY_INVALID_ARGUMENT, "device 1");
}

TEST(a_handle_may_pass_between_green_and_ordinary_streams) {
  const program *run = program_create(rig_shape("f32[1024]"));
  ferry_stream *handle = borrow_green_stream(0);
  program_run(run, handle);
  destroy_borrowed(handle);
  assert_ptr_equal(borrow_stream(0), handle);
  program_run(run, handle);
  destroy_borrowed(handle);
  assert_ptr_equal(borrow_green_stream(0), handle);
  program_run(run, handle);
}

DEFINE_GROUP(streams, DRIVER_TEST(on_cuda_borrowed_streams_need_no_relay),
             DRIVER_TEST(a_blocking_transfer_needs_no_relay),
             DRIVER_TEST(a_stream_may_be_gone_before_its_work_is_collected),
             DRIVER_TEST(a_stream_may_be_capturing_when_its_work_is_collected),
             DRIVER_TEST(small_values_cross_on_a_green_contexts_stream),
             DRIVER_TEST(large_values_cross_on_a_green_contexts_stream),
             DRIVER_TEST(a_green_stream_of_another_device_is_refused),
             DRIVER_TEST(a_handle_that_is_issued_again_is_a_new_stream),
             DRIVER_TEST(a_handle_may_pass_between_green_and_ordinary_streams));
