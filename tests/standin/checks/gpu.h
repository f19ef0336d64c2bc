// The calls that CUDA and HIP share, under one set of names. Each returns the vendor's code.
#ifndef STANDIN_CHECKS_GPU_H
#define STANDIN_CHECKS_GPU_H

#include "standin/standin.h"

enum {
  GPU_INVALID_VALUE = 1,
  GPU_OUT_OF_MEMORY = 2,
  GPU_NO_DEVICE = 100,
  GPU_NOT_READY = 600,
  GPU_LAUNCH_TIMEOUT = 702,
  GPU_UNKNOWN = 999,
  GPU_NON_BLOCKING = 1,
  GPU_PORTABLE = 1,
  GPU_BLOCKING_SYNC = 1,
  GPU_DISABLE_TIMING = 2,
};

typedef struct gpu_callback {
  void (*function)(struct gpu_callback *self, int status);
} gpu_callback;

int gpu_init(void);
int gpu_device_count(int *out);
int gpu_enter(int device); // As ferry would, to be undone by gpu_leave.
int gpu_leave(void);
int gpu_exchange_capture_mode(standin_capture_mode *mode);

int gpu_allocate(void **out, size_t bytes);
int gpu_free(void *data);
int gpu_allocate_pinned(void **out, size_t bytes);
int gpu_allocate_pinned_by_policy(void **out, size_t bytes);
int gpu_free_pinned(void *data);
int gpu_register(void *data, size_t bytes);
int gpu_unregister(void *data);

int gpu_copy(void *to, const void *from, size_t bytes, void *stream);
int gpu_upload(void *to, void *from, size_t bytes, void *stream);
int gpu_upload_rows(void *to, size_t to_pitch, void *from, size_t width, size_t rows, void *stream);
int gpu_fill(void *to, unsigned char value, size_t bytes, void *stream);

int gpu_stream_create(void **out, unsigned flags);
int gpu_stream_create_with_priority(void **out, int priority);
int gpu_stream_priority(void *stream, int *out);
int gpu_priority_range(int *out_least, int *out_greatest);
int gpu_stream_destroy(void *stream);
int gpu_stream_synchronize(void *stream);
int gpu_stream_query(void *stream);
int gpu_stream_wait(void *stream, void *event);
int gpu_stream_is_capturing(void *stream, bool *out);
int gpu_add_callback(void *stream, gpu_callback *callback);

int gpu_event_create(void **out);
int gpu_event_create_with_flags(void **out, unsigned flags);
int gpu_event_elapsed_ms(float *out, void *start, void *end);
int gpu_event_destroy(void *event);
int gpu_event_record(void *event, void *stream);
int gpu_event_query(void *event);
int gpu_event_synchronize(void *event);

int gpu_copy_synchronously(void *to, void *from, size_t bytes);
int gpu_device_synchronize(void);
int gpu_write_value(void *stream, void *address);
int gpu_reset(void);

#endif
