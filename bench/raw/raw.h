// The vendor's driver, called directly. Nothing here passes through ferry, so the raw rows pay for
// none of its checks, and a fault in its platform layer cannot slow both sides of a comparison.
// On the host platform a copy is a memcpy on the calling thread, and pinning is mlock.
//
// As in a plain CUDA or HIP program, a device stays current on the thread that last used it.
#ifndef FERRY_BENCH_RAW_RAW_H
#define FERRY_BENCH_RAW_RAW_H

#include "ferry/stream.h"

typedef struct raw_device raw_device;
typedef struct raw_event raw_event;

typedef enum raw_direction {
  RAW_UPLOAD,
  RAW_DOWNLOAD,
  RAW_ON_DEVICE,
  RAW_DIRECTIONS,
} raw_direction;

// ferry must have a manager of the platform already, so that both use one copy of its library.
raw_device *raw_open(ferry_platform platform, int32_t ordinal);
void raw_close(raw_device *device);

// Leaves the calling thread as a new one is, with no device of its choosing.
void raw_leave(const raw_device *device);

void *raw_allocate(const raw_device *device, size_t bytes);
void raw_free(const raw_device *device, void *data);

// The two that pin give null and false if the system will not lock that much.
void *raw_allocate_pinned(const raw_device *device, size_t bytes);
void raw_free_pinned(const raw_device *device, void *data, size_t bytes);
bool raw_register(const raw_device *device, void *data, size_t bytes);
void raw_unregister(const raw_device *device, void *data, size_t bytes);

void raw_queue_copy(const raw_device *device, ferry_stream *stream, raw_direction direction,
                    void *to, const void *from, size_t bytes);
void raw_synchronize(const raw_device *device, ferry_stream *stream);

raw_event *raw_event_create(const raw_device *device);
void raw_event_destroy(const raw_device *device, raw_event *event);
void raw_event_record(const raw_device *device, raw_event *event, ferry_stream *stream);

// By the device's own clock. Both events must be complete.
int64_t raw_elapsed_ns(const raw_device *device, raw_event *start, raw_event *end);

#endif
