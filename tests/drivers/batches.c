// The cap on a batch of copies, and the switch that turns batches off.
#include <stdlib.h>

#include "drivers/program.h"

static bool expects_batches(void) {
  const char *setting = getenv("FERRY_BATCH_COPIES");
  return rig.standin->personality().has_batch_copy &&
         (setting == NULL || strcmp(setting, "0") != 0);
}

// The stand-in itself catches a batch that is too large.
TEST(a_tree_of_many_leaves_crosses_in_batches_of_bounded_size) {
  const program *run = program_create(rig_repeat("s32[3]", 2 * STANDIN_LARGEST_BATCH + 1));
  rig_count_from_here();
  program_run(run, borrow_stream(0));
  standin_counters counted = rig.standin->counters();
  assert_true(counted.copies > 2 * STANDIN_LARGEST_BATCH);
  assert_int_equal(counted.batch_calls > 0, expects_batches());
  if (expects_batches()) {
    assert_true(counted.copy_submissions < counted.copies / 100);
  }
}

DEFINE_GROUP(batches, DRIVER_TEST(a_tree_of_many_leaves_crosses_in_batches_of_bounded_size));
