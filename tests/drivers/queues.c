// What must not wait for other work on the hardware: for a shared queue, or for another device.
#include "drivers/program.h"

#define XLA_STREAMS 18

TEST(on_hip_ferrys_streams_do_not_wait_behind_xlas) {
  if (rig.platform != FERRY_PLATFORM_ROCM) {
    skip();
  }
  SET(hardware_queues, STANDIN_HIP_QUEUES);
  ferry_stream *streams[XLA_STREAMS];
  for (size_t i = 0; i < XLA_STREAMS; i++) {
    streams[i] = borrow_stream(0);
  }
  const program *run = program_create(rig_shape("f32[1024]"));
  program_run(run, NULL); // The pools grow now, since that would wait for the stalls.
  for (size_t i = 0; i < XLA_STREAMS; i++) {
    rig.standin->stall(streams[i]);
  }
  program_run(run, NULL);
}

TEST(one_hardware_queue_is_enough) {
  SET(hardware_queues, 1);
  SET(copy_engines, true);
  const program *run = program_create(rig_shape("(f32[100000], s32[3])"));
  ferry_stream *streams[] = {borrow_stream(0), borrow_stream(0), NULL};
  for (size_t i = 0; i < COUNT_OF(streams); i++) {
    program_run(run, streams[i]);
  }
}

// The peer could be in a collective that needs this device's next step.
TEST(reserved_feeds_and_calls_do_not_wait_for_a_peer) {
  const program *run = program_create(rig_shape("f32[100000]"));
  ferry_stream *stream = borrow_stream(0);
  SET(peer_access, true);
  rig.standin->stall(borrow_stream(1));
  for (int step = 0; step < 20; step++) {
    program_put(run);
    program_read(run, stream);
    program_call(run, stream);
    program_write(run, stream);
    program_take(run);
  }
}

DEFINE_GROUP(queues, DRIVER_TEST(on_hip_ferrys_streams_do_not_wait_behind_xlas),
             DRIVER_TEST(one_hardware_queue_is_enough),
             DRIVER_TEST(reserved_feeds_and_calls_do_not_wait_for_a_peer));
