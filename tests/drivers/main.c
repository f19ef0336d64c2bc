// What ferry must do to be right and quick on the vendors' drivers, shown on the stand-ins through
// the public API. The counts and backlogs assume the late schedule.
//
//   drivers_test [GROUP]
#include <stdlib.h>

#include "drivers/program.h"

extern const test_group streams_group, events_group, queues_group, batches_group, pacing_group,
    steps_group;

static const test_group *const groups[] = {&streams_group, &events_group, &queues_group,
                                           &batches_group, &pacing_group, &steps_group};

int main(int argc, char **argv) {
  rig.standin = standin_open();
  if (rig.standin == NULL) {
    print_error("FERRY_STANDIN must name a personality\n");
    return EXIT_FAILURE;
  }
  rig.platform =
      rig.standin->personality().vendor == STANDIN_CUDA ? FERRY_PLATFORM_CUDA : FERRY_PLATFORM_ROCM;
  int failures = 0;
  int groups_run = 0;
  for (size_t i = 0; i < COUNT_OF(groups); i++) {
    const test_group *group = groups[i];
    if (argc < 2 || strcmp(argv[1], group->name) == 0) {
      failures += _cmocka_run_group_tests(group->name, group->tests, group->count, NULL, NULL);
      groups_run++;
    }
  }
  if (groups_run == 0) {
    print_error("there is no group named %s\n", argv[1]);
  }
  return failures == 0 && groups_run > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
