// How ferry's threads wait for events.
#include "drivers/program.h"

// Large enough to be uploaded on a stream of ferry's.
#define ITEM "f32[131072]"
#define ITEM_BYTES (512 * KIB)

// Pinned memory is lent to the upload itself, so a thread has to wait for that to call `done`.
TEST(a_read_does_not_wait_behind_the_thread_that_waits_for_its_upload) {
  static completion done;
  const program *run = program_create(rig_shape(ITEM));
  ferry_stream *stream = borrow_stream(0);
  ferry_view lent = run->item->views[0];
  lent.data = memcpy(rig.standin->pinned_allocate(ITEM_BYTES), lent.data, ITEM_BYTES);

  SET(hold_copies_from, ITEM_BYTES);
  assert_ok(
      ferry_infeed_lend(run->infeed, NULL, &lent, 1, note_completion, &done, FERRY_FOREVER, NULL));
  rig.standin->await_blocked(1);
  program_read(run, stream);
  assert_counted(locked_waits, 0);

  SET(hold_copies_from, 0);
  await_completion(&done);
  program_check_result(run, stream);
  rig.standin->release(lent.data);
}

TEST(ferrys_threads_sleep_while_they_wait) {
  const program *run = program_create(rig_shape("f32[100000]"));
  rig_count_from_here();
  program_run(run, borrow_stream(0));
  program_run(run, NULL);
  assert_true(COUNTED_ON_FERRYS_THREADS(host_waits) > 0);
  assert_int_equal(COUNTED_ON_FERRYS_THREADS(spinning_waits), 0);
}

DEFINE_GROUP(events, DRIVER_TEST(a_read_does_not_wait_behind_the_thread_that_waits_for_its_upload),
             DRIVER_TEST(ferrys_threads_sleep_while_they_wait));
