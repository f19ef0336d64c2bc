// Streams: queues of device work that runs in order.
//
// A call that takes a stream orders its work there. With null it works at once, on memory that must
// be ready; null is never the driver's default stream. A stream is only borrowed for the call, must
// belong to the call's device, and is refused while it is being captured into a graph.
#ifndef FERRY_STREAM_H
#define FERRY_STREAM_H

#include "ferry/manager.h"

#ifdef __cplusplus
extern "C" {
#endif

// On a GPU this is the driver's own handle: cast a CUstream or hipStream_t to it, or back. On the
// host platform every stream comes from ferry_stream_create.
typedef struct ferry_stream ferry_stream;

// A stream that is not ordered against any other. The driver may block to make it.
FERRY_API FERRY_CHECKED ferry_error *ferry_stream_create(ferry_device *device,
                                                         ferry_stream **out_stream);

// Waits for the stream's work, then destroys it. Only for ferry's own streams. Accepts null.
FERRY_API void ferry_stream_destroy(ferry_device *device, ferry_stream *stream);

// Blocks until the work queued so far has run. Completions, outfeed messages and deferred calls
// follow a little later, and each has its own wait.
FERRY_API FERRY_CHECKED ferry_error *ferry_stream_synchronize(ferry_device *device,
                                                              ferry_stream *stream);

// For a program's thread that is about to make calls on a borrowed stream. Entering checks the
// stream and makes its device current, so that this thread's calls on it need repeat neither until
// it leaves. In between, only a call site's function may change the thread's device, and nothing
// may leave the stream capturing. Another device's stream gives FERRY_INVALID_ARGUMENT. Pairs may
// nest. Neither blocks.
FERRY_API FERRY_CHECKED ferry_error *ferry_stream_enter(ferry_device *device, ferry_stream *stream);

// Follows each entry that succeeded, with the same arguments. Accepts null.
FERRY_API void ferry_stream_leave(ferry_device *device, ferry_stream *stream);

// Sets `bytes` of device memory to `value`, with no staging memory. With a stream the fill is only
// queued; with null the call blocks.
FERRY_API FERRY_CHECKED ferry_error *ferry_stream_fill(ferry_device *device, ferry_stream *stream,
                                                       void *data, uint8_t value, size_t bytes);

// The host platform's kernel launch: queues `kernel` to run on the stream's thread. A GPU gives
// FERRY_UNIMPLEMENTED; launch its kernels through the driver. Does not block.
FERRY_API FERRY_CHECKED ferry_error *ferry_stream_launch(ferry_device *device, ferry_stream *stream,
                                                         void (*kernel)(void *context),
                                                         void *context);

// The driver's number for the device that a GPU stream belongs to. Does not block.
FERRY_API FERRY_CHECKED ferry_error *
ferry_stream_device_ordinal(ferry_manager *manager, ferry_stream *stream, int32_t *out_ordinal);

#ifdef __cplusplus
}
#endif

#endif
