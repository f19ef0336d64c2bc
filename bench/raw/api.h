// The driver's functions that the raw rows need. CUDA and HIP pass their arguments alike.
#ifndef FERRY_BENCH_RAW_API_H
#define FERRY_BENCH_RAW_API_H

#include "raw/raw.h"

enum {
  RAW_SUCCESS = 0,
  RAW_OUT_OF_MEMORY = 2,
};

typedef struct raw_api {
  int (*allocate)(void **out_data, size_t bytes);
  int (*free)(void *data);
  int (*allocate_pinned)(void **out_data, size_t bytes, unsigned flags);
  int (*free_pinned)(void *data);
  int (*register_memory)(void *data, size_t bytes, unsigned flags);
  int (*unregister_memory)(void *data);
  int (*copy[RAW_DIRECTIONS])(void *to, const void *from, size_t bytes, ferry_stream *stream);
  int (*synchronize)(ferry_stream *stream);
  int (*event_create)(raw_event **out_event, unsigned flags);
  int (*event_destroy)(raw_event *event);
  int (*event_record)(raw_event *event, ferry_stream *stream);
  int (*elapsed_ms)(float *out_ms, raw_event *start, raw_event *end);

  // CUDA's.
  int (*get_device)(int *out_device, int ordinal);
  int (*retain_context)(void **out_context, int device);
  int (*release_context)(int device);
  int (*set_context)(void *context);

  // HIP's.
  int (*set_device)(int ordinal);

  // The host's, which unlike a driver must be told a size to unlock.
  int (*unlock)(const void *data, size_t bytes);
} raw_api;

raw_api raw_cuda_api(void);
raw_api raw_hip_api(void);
raw_api raw_host_api(void);

#endif
