#include "conformance/rig.h"

#include <sched.h>
#include <stdlib.h>

#include "conformance/stall.h"

typedef enum owned_kind {
  OWNED_SHAPE,
  OWNED_BUFFER,
  OWNED_INFEED,
  OWNED_OUTFEED,
  OWNED_VALUE,
  OWNED_MEMORY,
} owned_kind;

typedef struct owned {
  struct owned *next;
  owned_kind kind;
  void *object;
} owned;

test_rig rig;

static void *allocate(size_t bytes) {
  void *memory = calloc(bytes + 1, 1);
  if (memory == NULL) {
    abort();
  }
  return memory;
}

static void *own(owned_kind kind, void *object) {
  owned *entry = allocate(sizeof *entry);
  *entry = (owned){.next = rig.owned, .kind = kind, .object = object};
  rig.owned = entry;
  return object;
}

static void release(owned_kind kind, void *object) {
  switch (kind) {
  case OWNED_SHAPE:
    ferry_shape_release(object);
    break;
  case OWNED_BUFFER:
    ferry_buffer_release(object);
    break;
  case OWNED_INFEED:
    ferry_infeed_release(object);
    break;
  case OWNED_OUTFEED:
    ferry_outfeed_release(object);
    break;
  case OWNED_VALUE:
    value_free(object);
    free(object);
    break;
  case OWNED_MEMORY:
    free(object);
    break;
  }
}

void rig_clear(void) {
  rig_resume();
  ferry_error_destroy(ferry_stream_synchronize(rig.device, rig.stream));
  while (rig.owned != NULL) {
    owned *entry = rig.owned;
    rig.owned = entry->next;
    release(entry->kind, entry->object);
    free(entry);
  }
}

static void start(ferry_manager_options options) {
  options.struct_size = sizeof options;
  assert_ok(ferry_manager_create(rig.platform, &options, &rig.manager));
  assert_ok(ferry_manager_device(rig.manager, 0, &rig.device));
  assert_ok(ferry_stream_create(rig.device, &rig.stream));
}

static void stop(void) {
  rig_clear();
  if (rig.standin != NULL) {
    rig.standin->reset();
  }
  ferry_stream_destroy(rig.device, rig.stream);
  assert_ok(ferry_manager_destroy(rig.manager));
}

void rig_restart(ferry_manager_options options) {
  stop();
  start(options);
}

int rig_setup(void **state) {
  (void)state;
  rig.random.state = 1;
  rig.log.count = 0;
  ferry_log_set_hook(capture_warning, &rig.log);
  sem_init(&rig.resumed, 0, 0);
  start((ferry_manager_options){0});
  return 0;
}

int rig_teardown(void **state) {
  (void)state;
  stop();
  sem_destroy(&rig.resumed);
  if (rig.standin == NULL) {
    return 0;
  }
  rig.standin->check_restored();
  standin_violation first;
  size_t violations = rig.standin->take_violations(&first, 1);
  if (violations > 0) {
    print_error("%zu misuses of the driver. The first: %s\n", violations, first.message);
  }
  return violations > 0;
}

void rig_need_standin(void) {
  if (rig.standin == NULL) {
    print_message("Only a stand-in driver can show this.\n");
    skip();
    __builtin_unreachable();
  }
}

ferry_shape *rig_shape(const char *text) {
  ferry_shape *shape = NULL;
  assert_ok(ferry_shape_parse(text, strlen(text), &shape));
  return own(OWNED_SHAPE, shape);
}

ferry_shape *rig_repeat(const char *leaf, size_t count) {
  const ferry_shape *child = rig_shape(leaf);
  const ferry_shape **children = rig_memory(count * sizeof(const ferry_shape *));
  for (size_t i = 0; i < count; i++) {
    children[i] = child;
  }
  ferry_shape *tuple = NULL;
  assert_ok(ferry_shape_create_tuple(children, count, &tuple));
  return own(OWNED_SHAPE, tuple);
}

ferry_buffer *rig_buffer(const ferry_shape *shape) {
  ferry_buffer *buffer = NULL;
  assert_ok(ferry_buffer_allocate(rig.device, shape, NULL, &buffer));
  return own(OWNED_BUFFER, buffer);
}

ferry_buffer *rig_buffer_holding(const ferry_shape *shape, const value *contents) {
  ferry_buffer *buffer = rig_buffer(shape);
  assert_ok(ferry_buffer_upload(buffer, NULL, contents->views, contents->count));
  return buffer;
}

ferry_buffer *rig_padded_buffer(const ferry_shape *shape) {
  size_t count = ferry_shape_leaf_count(shape);
  const ferry_region *elements = ferry_buffer_leaves(rig_buffer(shape));
  const ferry_region *sizes = ferry_buffer_leaves(rig_buffer(rig_repeat("s32[64]", count)));
  ferry_region *regions = rig_memory(count * sizeof *regions);
  for (size_t i = 0; i < count; i++) {
    regions[i] = elements[i];
    regions[i].padded_sizes = sizes[i].data;
  }
  ferry_buffer *buffer = NULL;
  assert_ok(ferry_buffer_wrap(rig.device, shape, regions, count, NULL, &buffer));
  return own(OWNED_BUFFER, buffer);
}

ferry_infeed *rig_infeed(ferry_infeed_options options) {
  options.struct_size = sizeof options;
  ferry_infeed *feed = NULL;
  assert_ok(ferry_infeed_create(rig.device, &options, &feed));
  return own(OWNED_INFEED, feed);
}

ferry_outfeed *rig_outfeed(ferry_outfeed_options options) {
  options.struct_size = sizeof options;
  ferry_outfeed *feed = NULL;
  assert_ok(ferry_outfeed_create(rig.device, &options, &feed));
  return own(OWNED_OUTFEED, feed);
}

value *rig_value(const ferry_shape *shape, const int64_t *dims, arrangement how) {
  value *made = allocate(sizeof *made);
  *made = value_random(shape, dims, how, &rig.random);
  return own(OWNED_VALUE, made);
}

value *rig_blank(const ferry_shape *shape, const int64_t *dims, arrangement how) {
  value *made = allocate(sizeof *made);
  *made = value_blank(shape, dims, how, &rig.random);
  return own(OWNED_VALUE, made);
}

void *rig_memory(size_t bytes) {
  return own(OWNED_MEMORY, allocate(bytes));
}

// A real GPU's memory is reached through ferry, as plain bytes.
static void copy_as_bytes(void *device, void *host, size_t bytes, bool to_device) {
  int64_t dim = (int64_t)bytes;
  ferry_shape *shape = NULL;
  ferry_buffer *buffer = NULL;
  assert_ok(ferry_shape_create_array(FERRY_TYPE_U8, 1, &dim, NULL, &shape));
  assert_ok(
      ferry_buffer_wrap(rig.device, shape, &(ferry_region){device, bytes, NULL}, 1, NULL, &buffer));
  ferry_view view = {.data = host, .type = FERRY_TYPE_U8, .rank = 1, .dims = &dim};
  assert_ok(to_device ? ferry_buffer_upload(buffer, NULL, &view, 1)
                      : ferry_buffer_download(buffer, NULL, &view, 1, NULL));
  ferry_buffer_release(buffer);
  ferry_shape_release(shape);
}

static void copy_raw(void *device, void *host, size_t bytes, bool to_device) {
  assert_ok(ferry_stream_synchronize(rig.device, rig.stream));
  if (bytes == 0) {
    return;
  }
  void *destination = to_device ? device : host;
  const void *source = to_device ? host : device;
  if (rig.standin != NULL) {
    (to_device ? rig.standin->poke : rig.standin->peek)(destination, source, bytes);
  } else if (rig.platform == FERRY_PLATFORM_HOST) {
    memcpy(destination, source, bytes);
  } else {
    copy_as_bytes(device, host, bytes, to_device);
  }
}

void rig_peek(void *host, const void *device, size_t bytes) {
  copy_raw((void *)device, host, bytes, false);
}

void rig_poke(void *device, const void *host, size_t bytes) {
  copy_raw(device, (void *)host, bytes, true);
}

void rig_stall(void) {
  rig.is_stalled = true;
  if (rig.standin != NULL) {
    rig.standin->stall(rig.stream);
  } else {
    stall_until_posted(rig.device, rig.stream, &rig.resumed);
  }
}

void rig_resume(void) {
  if (rig.is_stalled && rig.standin != NULL) {
    rig.standin->resume(rig.stream);
  } else if (rig.is_stalled) {
    sem_post(&rig.resumed);
  }
  rig.is_stalled = false;
}

ferry_pinned_stats rig_pinned_stats(void) {
  ferry_pinned_stats stats = {.struct_size = sizeof stats};
  assert_ok(ferry_pinned_get_stats(rig.manager, &stats));
  return stats;
}

ferry_feed_stats infeed_stats(ferry_infeed *feed) {
  ferry_feed_stats stats = {.struct_size = sizeof stats};
  assert_ok(ferry_infeed_get_stats(feed, &stats));
  return stats;
}

ferry_feed_stats outfeed_stats(ferry_outfeed *feed) {
  ferry_feed_stats stats = {.struct_size = sizeof stats};
  assert_ok(ferry_outfeed_get_stats(feed, &stats));
  return stats;
}

void rig_count_from_here(void) {
  if (rig.standin != NULL) {
    rig.standin->clear_counters();
  }
}

void assert_holds(ferry_buffer *buffer, const value *expected) {
  const ferry_shape *shape = ferry_buffer_shape(buffer);
  value actual = value_blank(shape, NULL, DENSE, NULL);
  size_t dims_bytes = ferry_shape_dim_count(shape) * sizeof(int64_t);
  int64_t *live = rig_memory(dims_bytes);
  assert_ok(ferry_buffer_download(buffer, rig.stream, actual.views, actual.count, live));
  assert_memory_equal(live, expected->dims, dims_bytes);
  assert_true(value_matches(expected, actual.views));
  value_free(&actual);
}

ferry_error *put_value(ferry_infeed *feed, const ferry_shape *shape, const value *item) {
  return ferry_infeed_put(feed, shape, item->views, item->count, FERRY_FOREVER, NULL);
}

ferry_error *read_into(ferry_infeed *feed, ferry_buffer *buffer) {
  const ferry_shape *shape = ferry_buffer_shape(buffer);
  return ferry_infeed_read(feed, rig.stream, shape, ferry_buffer_leaves(buffer),
                           ferry_shape_leaf_count(shape), FERRY_FOREVER, NULL);
}

ferry_error *write_from(ferry_outfeed *feed, ferry_buffer *buffer) {
  const ferry_shape *shape = ferry_buffer_shape(buffer);
  return ferry_outfeed_write(feed, rig.stream, shape, ferry_buffer_leaves(buffer),
                             ferry_shape_leaf_count(shape), 0, FERRY_FOREVER, NULL);
}

ferry_message *take_one(ferry_outfeed *feed) {
  ferry_message *message = NULL;
  size_t count = 0;
  assert_ok(ferry_outfeed_take(feed, 1, FERRY_FOREVER, NULL, &message, &count));
  assert_int_equal(count, 1);
  return message;
}

void note_completion(void *context, const ferry_error *error) {
  completion *self = context;
  self->code = ferry_error_code(error);
  self->thread = pthread_self();
  self->calls++;
}

void await_completion(const completion *self) {
  while (self->calls == 0) {
    sched_yield();
  }
}
