#include "xla/pjrt/transfers.h"

#include <stdlib.h>
#include <string.h>

// This is more than any buffer holds, but too little to overflow a plugin's sums.
#define TOO_MANY_BYTES (SIZE_MAX / 4 + 1)

static void fail(const fy_port *port, const ferry_error *error) {
  fy_watch_fail(port->watch,
                ferry_error_create(ferry_error_code(error), ferry_error_message(error)));
}

PJRT_Error *fy_port_send(PJRT_Chunk *chunk, PJRT_CallbackError *make_error, size_t total_bytes,
                         bool is_last, void *user_arg) {
  (void)is_last; // The channel counts the bytes.
  const fy_port *port = user_arg;
  fy_watch_enter(port->watch, port->id);
  ferry_error *error = ferry_channels_send(port->channels, port->id, chunk->data, chunk->size,
                                           total_bytes, FERRY_FOREVER, NULL);
  chunk->deleter(chunk->data, chunk->deleter_arg);
  PJRT_Error *converted = NULL;
  if (error != NULL) {
    fail(port, error);
    const char *message = ferry_error_message(error);
    converted = (*make_error)((PJRT_Error_Code)ferry_error_code(error), message, strlen(message));
    ferry_error_destroy(error);
  }
  fy_watch_leave(port->watch);
  return converted;
}

typedef struct pending_receive {
  const fy_port *port;
  PJRT_CopyToDeviceStream *stream;
  // The plugin has been offered a chunk, which ends the receive whether or not it took it.
  bool was_offered;
} pending_receive;

// A GPU plugin calls this on a driver's thread, where pinned memory could not be freed. That is why
// a chunk is a copy in ordinary memory.
static void free_chunk(void *data, void *context) {
  (void)context;
  free(data);
}

static void keep_chunk(void *data, void *context) {
  (void)data;
  (void)context;
}

static ferry_error *add_chunk(pending_receive *self, PJRT_Chunk chunk) {
  self->was_offered = true;
  PJRT_CopyToDeviceStream_AddChunk_Args add = {.stream = self->stream, .chunk = &chunk};
  FY_TRY(FY_PJRT_CALL(self->port->api, PJRT_CopyToDeviceStream_AddChunk, &add));
  return fy_plugin_await(self->port->api, add.transfer_complete);
}

// Passes the whole value as one chunk, which suits any granule size that the plugin asks for. A GPU
// plugin's granule is one byte, and it queues a copy for each chunk.
static ferry_error *deliver(void *context, const void *value, size_t bytes) {
  void *copy = malloc(bytes);
  if (copy == NULL) {
    return fy_out_of_memory();
  }
  return add_chunk(context, (PJRT_Chunk){memcpy(copy, value, bytes), bytes, free_chunk, NULL});
}

// PJRT has no call that fails a receive, and a GPU plugin waits for ever on one that gets no chunk.
// So a failure becomes a chunk that is too large, which the plugin must refuse, and an empty value
// becomes an empty chunk.
static void offer_placeholder(pending_receive *self, bool has_failed) {
  static char nothing;
  size_t bytes = has_failed ? TOO_MANY_BYTES : 0;
  ferry_error_destroy(add_chunk(self, (PJRT_Chunk){&nothing, bytes, keep_chunk, NULL}));
}

static void conclude(pending_receive *self, const ferry_error *error) {
  const fy_port *port = self->port;
  if (error != NULL) {
    fail(port, error);
  }
  if (!self->was_offered) {
    offer_placeholder(self, error != NULL);
  }
  FY_PJRT_FREE(port->api, PJRT_CopyToDeviceStream_Destroy, .stream = self->stream);
  fy_watch_leave(port->watch);
}

static void conclude_and_free(void *context, const ferry_error *error) {
  conclude(context, error);
  free(context);
}

static ferry_error *await_value(const pending_receive *request) {
  const fy_port *port = request->port;
  PJRT_CopyToDeviceStream_TotalBytes_Args total = {.stream = request->stream};
  FY_TRY(FY_PJRT_CALL(port->api, PJRT_CopyToDeviceStream_TotalBytes, &total));
  pending_receive *kept = malloc(sizeof *kept);
  if (kept == NULL) {
    return fy_out_of_memory();
  }
  *kept = *request;
  ferry_receiver receiver = {.struct_size = sizeof receiver,
                             .total_bytes = (size_t)total.total_bytes,
                             .take_chunk = deliver,
                             .context = kept};
  ferry_error *error =
      ferry_channels_receive_async(port->channels, port->id, &receiver, conclude_and_free);
  if (error != NULL) {
    free(kept);
  }
  return error;
}

void fy_port_receive(PJRT_CopyToDeviceStream *stream, void *user_arg) {
  pending_receive request = {.port = user_arg, .stream = stream};
  fy_watch_enter(request.port->watch, request.port->id);
  ferry_error *error = await_value(&request);
  if (error != NULL) {
    conclude(&request, error);
    ferry_error_destroy(error);
  }
}
