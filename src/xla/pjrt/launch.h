// A launch is one call of the plugin's Execute. It takes checked arguments and gives ferry buffers.
#ifndef FY_XLA_PJRT_LAUNCH_H
#define FY_XLA_PJRT_LAUNCH_H

#include "xla/pjrt/array.h"
#include "xla/pjrt/channels.h"

// `arguments` and `results` hold the values of each device in turn.
typedef struct fy_launch {
  ferry_pjrt_executable *executable;
  const size_t *lanes;
  int32_t id;
  fy_launch_channels *channels; // It is null if the launch has none.
  fy_array **arguments;
  size_t argument_count;
  ferry_buffer **results;
  size_t result_count;
} fy_launch;

// Blocks until the program has ended on every device. Results may be set even after a failure.
FERRY_CHECKED ferry_error *fy_launch_run(const fy_launch *launch);

// Blocks until the devices have done all that a failed launch left queued on them.
void fy_launch_drain(const fy_launch *launch);

#endif
