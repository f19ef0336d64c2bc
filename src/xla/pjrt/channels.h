// One execution's send/recv channels, as a plugin's send and receive callbacks.
//
// They are made afresh for each execution, so a failure leaves nothing behind for the next.
#ifndef FY_XLA_PJRT_CHANNELS_H
#define FY_XLA_PJRT_CHANNELS_H

#include "xla/pjrt/executable.h"

typedef struct fy_launch_channels fy_launch_channels;

// `out_channels` needs destroying even after a failure.
FERRY_CHECKED ferry_error *fy_launch_channels_create(const ferry_pjrt_executable *executable,
                                                     const ferry_pjrt_execute_options *options,
                                                     fy_launch_channels **out_channels);

// Accepts null.
void fy_launch_channels_destroy(fy_launch_channels *channels);

// Lists the callbacks in `options`, and watches their waits from now on.
FERRY_CHECKED ferry_error *fy_launch_channels_begin(fy_launch_channels *channels,
                                                    PJRT_ExecuteOptions *options);

// Follows a successful begin, once the program has ended. Gives the channels' first failure.
FERRY_CHECKED ferry_error *fy_launch_channels_end(fy_launch_channels *channels);

#endif
