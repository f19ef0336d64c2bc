// The host platform's counterparts of the driver's functions. All work is done at once.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "harness.h"
#include "raw/api.h"

struct raw_event {
  int64_t ns;
};

static int allocate_memory(void **out_data, size_t bytes) {
  *out_data = malloc(bytes);
  return *out_data != NULL ? RAW_SUCCESS : RAW_OUT_OF_MEMORY;
}

static int free_memory(void *data) {
  free(data);
  return RAW_SUCCESS;
}

static int lock_memory(void *data, size_t bytes, unsigned flags) {
  (void)flags;
  return mlock(data, bytes) == 0 ? RAW_SUCCESS : RAW_OUT_OF_MEMORY;
}

static int allocate_locked(void **out_data, size_t bytes, unsigned flags) {
  *out_data = reserve_pages(bytes);
  int status = lock_memory(*out_data, bytes, flags);
  if (status != RAW_SUCCESS) {
    free(*out_data);
  }
  return status;
}

static int copy(void *to, const void *from, size_t bytes, ferry_stream *stream) {
  (void)stream;
  memcpy(to, from, bytes);
  return RAW_SUCCESS;
}

static int synchronize(ferry_stream *stream) {
  (void)stream;
  return RAW_SUCCESS;
}

static int event_create(raw_event **out_event, unsigned flags) {
  (void)flags;
  *out_event = allocate(sizeof **out_event);
  return RAW_SUCCESS;
}

static int event_destroy(raw_event *event) {
  return free_memory(event);
}

static int event_record(raw_event *event, ferry_stream *stream) {
  (void)stream;
  event->ns = fy_now_ns();
  return RAW_SUCCESS;
}

static int elapsed_ms(float *out_ms, raw_event *start, raw_event *end) {
  *out_ms = (float)(end->ns - start->ns) / 1e6F;
  return RAW_SUCCESS;
}

raw_api raw_host_api(void) {
  return (raw_api){
      .allocate = allocate_memory,
      .free = free_memory,
      .allocate_pinned = allocate_locked,
      .free_pinned = free_memory,
      .register_memory = lock_memory,
      .unlock = munlock,
      .copy = {copy, copy, copy},
      .synchronize = synchronize,
      .event_create = event_create,
      .event_destroy = event_destroy,
      .event_record = event_record,
      .elapsed_ms = elapsed_ms,
  };
}
