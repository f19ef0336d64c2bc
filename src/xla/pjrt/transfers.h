// A plugin calls these functions to send and receive on one channel.
#ifndef FY_XLA_PJRT_TRANSFERS_H
#define FY_XLA_PJRT_TRANSFERS_H

#include "ferry/channel.h"
#include "xla/pjrt/plugin.h"
#include "xla/pjrt/watch.h"

// A port identifies the channel. The plugin passes it to each callback as `user_arg`.
typedef struct fy_port {
  const PJRT_Api *api;
  fy_watch *watch;
  ferry_channels *channels;
  int64_t id;
} fy_port;

PJRT_Error *fy_port_send(PJRT_Chunk *chunk, PJRT_CallbackError *make_error, size_t total_bytes,
                         bool is_last, void *user_arg);
void fy_port_receive(PJRT_CopyToDeviceStream *stream, void *user_arg);

#endif
