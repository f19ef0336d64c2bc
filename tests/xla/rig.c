#include "xla/rig.h"

#include <sched.h>
#include <stdlib.h>

test_rig rig;

typedef struct cleanup {
  void (*run)(void *object);
  void *object;
} cleanup;

static cleanup cleanups[256];
static size_t cleanup_count;

static void *free_later(void (*run)(void *object), void *object) {
  assert_non_null(object);
  assert_true(cleanup_count < sizeof cleanups / sizeof *cleanups);
  cleanups[cleanup_count++] = (cleanup){run, object};
  return object;
}

static void release_shape(void *shape) {
  ferry_shape_release(shape);
}

static void release_infeed(void *feed) {
  ferry_infeed_release(feed);
}

static void release_outfeed(void *feed) {
  ferry_outfeed_release(feed);
}

static void detach(void *attachment) {
  ferry_xla_detach(attachment);
}

int rig_setup(void **state) {
  (void)state;
  rig = (test_rig){.standin = standin_open(), .platform = FERRY_PLATFORM_HOST};
  if (rig.standin != NULL) {
    rig.standin->reset();
    bool is_cuda = rig.standin->personality().vendor == STANDIN_CUDA;
    rig.platform = is_cuda ? FERRY_PLATFORM_CUDA : FERRY_PLATFORM_ROCM;
  }
  ferry_manager_options options = {.struct_size = sizeof options,
                                   .host_device_count = rig.standin ? 0 : 2};
  assert_ok(ferry_manager_create(rig.platform, &options, &rig.manager));
  assert_ok(ferry_manager_device(rig.manager, RIG_DRIVER_ORDINAL, &rig.device));
  assert_ok(ferry_xla_bind_device(rig.platform, RIG_XLA_ORDINAL, rig.device, RIG_ID));
  rig.stream = rig.standin ? rig.standin->stream_create(RIG_DRIVER_ORDINAL) : NULL;
  return 0;
}

// Destroying the manager also proves that no cached call site still holds a named feed.
int rig_teardown(void **state) {
  (void)state;
  if (rig.standin != NULL) {
    rig.standin->synchronize(rig.stream);
  }
  while (cleanup_count > 0) {
    cleanup_count--;
    cleanups[cleanup_count].run(cleanups[cleanup_count].object);
  }
  assert_ok(ferry_xla_bind_device(rig.platform, RIG_XLA_ORDINAL, NULL, 0));
  assert_ok(ferry_manager_destroy(rig.manager));
  standin_violation violation;
  if (rig.standin != NULL) {
    rig.standin->stream_destroy(rig.stream);
    rig.standin->check_restored();
    if (rig.standin->take_violations(&violation, 1) > 0) {
      fail_msg("%s", violation.message);
    }
  }
  return 0;
}

const ferry_shape *rig_shape(const char *text) {
  ferry_shape *shape;
  assert_ok(ferry_shape_parse(text, strlen(text), &shape));
  return free_later(release_shape, shape);
}

void *rig_memory(const void *contents, size_t bytes) {
  if (rig.standin == NULL) {
    void *memory = free_later(free, malloc(bytes));
    return contents ? memcpy(memory, contents, bytes) : memset(memory, STANDIN_DIRT, bytes);
  }
  void *memory = rig.standin->device_allocate(RIG_DRIVER_ORDINAL, bytes);
  if (contents != NULL) {
    rig.standin->poke(memory, contents, bytes);
  }
  return free_later(rig.standin->release, memory);
}

void rig_read(void *host, const void *memory, size_t bytes) {
  if (rig.standin == NULL) {
    memcpy(host, memory, bytes);
    return;
  }
  rig.standin->synchronize(rig.stream);
  rig.standin->peek(host, memory, bytes);
}

void rig_assert_memory(const void *memory, const void *expected, size_t bytes) {
  void *actual = free_later(free, malloc(bytes));
  rig_read(actual, memory, bytes);
  assert_memory_equal(actual, expected, bytes);
}

ferry_infeed *rig_infeed(const char *name, const char *shape_text, int64_t timeout_ns) {
  ferry_infeed_options options = {.struct_size = sizeof options,
                                  .shape = rig_shape(shape_text),
                                  .capacity_items = 16,
                                  .padded = true};
  ferry_infeed *feed;
  ferry_xla_attachment *attachment;
  assert_ok(ferry_infeed_create(rig.device, &options, &feed));
  free_later(release_infeed, feed);
  assert_ok(ferry_xla_attach_infeed(rig.device, name, feed, timeout_ns, &attachment));
  free_later(detach, attachment);
  return feed;
}

ferry_outfeed *rig_outfeed(const char *name, const char *shape_text, uint64_t capacity_items,
                           int64_t timeout_ns) {
  ferry_outfeed_options options = {.struct_size = sizeof options, .capacity_items = capacity_items};
  ferry_outfeed *feed;
  ferry_xla_attachment *attachment;
  assert_ok(ferry_outfeed_create(rig.device, &options, &feed));
  free_later(release_outfeed, feed);
  assert_ok(ferry_outfeed_reserve(feed, rig_shape(shape_text)));
  assert_ok(ferry_xla_attach_outfeed(rig.device, name, feed, timeout_ns, &attachment));
  free_later(detach, attachment);
  return feed;
}

void rig_put(ferry_infeed *feed, int32_t value) {
  ferry_view view = {.data = &value, .type = FERRY_TYPE_S32};
  assert_ok(ferry_infeed_put(feed, rig_shape("s32[]"), &view, 1, 0, NULL));
}

int32_t rig_get(ferry_outfeed *feed) {
  int32_t value = 0;
  ferry_view view = {.data = &value, .type = FERRY_TYPE_S32};
  assert_ok(ferry_outfeed_get(feed, &view, 1, NULL, FERRY_FOREVER, NULL));
  return value;
}

frame *rig_frame(const char *target) {
  frame *call = free_later(free, malloc(sizeof *call));
  frame_begin(call, target, rig.platform);
  call->xla_ordinal = RIG_XLA_ORDINAL;
  call->stream = rig.stream;
  frame_set_integer(call, "version", 1);
  return call;
}

frame *rig_feed_frame(const char *target, const char *feed, const char *shape_text) {
  frame *call = rig_frame(target);
  frame_set_string(call, "feed", feed);
  frame_set_string(call, "shape", shape_text);
  return call;
}

frame *rig_read_frame(const char *feed, void *memory) {
  frame *call = rig_feed_frame("ferry_infeed_read", feed, "s32[]");
  frame_add(&call->results, "s32[]", memory);
  return call;
}

frame *rig_write_frame(const char *feed, void *memory) {
  frame *call = rig_feed_frame("ferry_outfeed_write", feed, "s32[]");
  frame_add(&call->operands, "s32[]", memory);
  return call;
}

static void *call_on_thread(void *call) {
  return frame_call(call);
}

static uint64_t program_waits(ferry_infeed *feed) {
  ferry_feed_stats stats = {.struct_size = sizeof stats};
  assert_ok(ferry_infeed_get_stats(feed, &stats));
  return stats.program_waits;
}

rig_thread rig_start_blocked_read(frame *call, ferry_infeed *feed) {
  uint64_t waits = program_waits(feed);
  rig_thread started;
  assert_int_equal(pthread_create(&started.thread, NULL, call_on_thread, call), 0);
  while (program_waits(feed) == waits) {
    sched_yield();
  }
  return started;
}

ferry_error *rig_join(rig_thread thread) {
  void *error;
  assert_int_equal(pthread_join(thread.thread, &error), 0);
  return error;
}
