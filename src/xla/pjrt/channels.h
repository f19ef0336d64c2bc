// These functions present one execution's send/recv channels to a plugin as callbacks.
//
// Each execution gets new channels, so a failure leaves nothing behind for the next.
#ifndef FY_XLA_PJRT_CHANNELS_H
#define FY_XLA_PJRT_CHANNELS_H

#include "xla/pjrt/executable.h"

typedef struct fy_launch_channels fy_launch_channels;

// The caller must destroy `out_channels` even after a failure.
FERRY_CHECKED ferry_error *fy_launch_channels_create(const ferry_pjrt_executable *executable,
                                                     const ferry_pjrt_execute_options *options,
                                                     fy_launch_channels **out_channels);

// Accepts null.
void fy_launch_channels_destroy(fy_launch_channels *channels);

// Lists the callbacks in `options`, and starts the thread that ends them if they stall.
FERRY_CHECKED ferry_error *fy_launch_channels_begin(fy_launch_channels *channels,
                                                    PJRT_ExecuteOptions *options);

// Returns the channels' first failure. Call it after a successful begin, once the program has
// ended.
FERRY_CHECKED ferry_error *fy_launch_channels_end(fy_launch_channels *channels);

#endif
