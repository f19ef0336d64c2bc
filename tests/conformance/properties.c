// Round trips over random shapes, strides, layouts and live sizes, against the naive reference.
// FERRY_TEST_SEED and FERRY_TEST_ROUNDS make a longer or another run.
#include <inttypes.h>
#include <stdlib.h>

#include "conformance/rig.h"

static size_t below(size_t limit) {
  return random_below(&rig.random, limit);
}

static ferry_type random_type(void) {
  ferry_type type = FERRY_TYPE_INVALID;
  while (ferry_type_bits(type) == 0 && type != FERRY_TYPE_TOKEN) {
    type = (ferry_type)below(FERRY_TYPE_F8E5M3FNU + 1);
  }
  return type;
}

static ferry_shape *random_array(size_t most_elements) {
  ferry_type type = random_type();
  int32_t rank = type == FERRY_TYPE_TOKEN ? 0 : (int32_t)below(5);
  int64_t dims[4] = {0};
  int64_t order[4] = {0};
  ferry_array_options options = {.struct_size = sizeof options, .minor_to_major = order};
  bool is_dynamic = below(2) == 0;
  for (int32_t axis = 0; axis < rank; axis++) {
    size_t size = below(20) == 0 ? 0 : 1 + below(below(2) || most_elements < 8 ? most_elements : 8);
    most_elements /= size > 0 ? size : 1;
    dims[axis] = (int64_t)size;
    size_t other = below((size_t)axis + 1);
    order[axis] = order[other];
    order[other] = axis;
    options.dynamic_axes |= (uint64_t)(is_dynamic && below(3) > 0) << axis;
  }
  if (ferry_type_bits(type) < 8 && below(4) > 0) {
    options.element_bits = ferry_type_bits(type);
  }
  ferry_shape *shape = NULL;
  assert_ok(ferry_shape_create_array(type, rank, dims, &options, &shape));
  return shape;
}

static ferry_shape *random_tree(int depth, size_t most_elements) {
  if (depth == 0 || below(2) == 0) {
    return random_array(most_elements);
  }
  ferry_shape *children[4] = {0};
  size_t count = below(COUNT_OF(children) + 1);
  for (size_t i = 0; i < count; i++) {
    children[i] = random_tree(depth - 1, most_elements);
  }
  ferry_shape *tuple = NULL;
  assert_ok(ferry_shape_create_tuple((const ferry_shape *const *)children, count, &tuple));
  for (size_t i = 0; i < count; i++) {
    ferry_shape_release(children[i]);
  }
  return tuple;
}

static const int64_t *random_live_sizes(const ferry_shape *shape) {
  int64_t *live = rig_memory(ferry_shape_dim_count(shape) * sizeof *live);
  int64_t *next = live;
  for (size_t i = 0; i < ferry_shape_leaf_count(shape); i++) {
    const ferry_shape *leaf = ferry_shape_leaf(shape, i);
    for (int32_t axis = 0; axis < ferry_shape_rank(leaf); axis++) {
      int64_t bound = ferry_shape_dims(leaf)[axis];
      bool shrinks = ((ferry_shape_dynamic_axes(leaf) >> axis) & 1) && below(4) > 0;
      *next++ = shrinks ? (int64_t)below((size_t)bound + 1) : bound;
    }
  }
  return live;
}

typedef struct trial {
  ferry_shape *shape;
  value *sent;
  bool padded;
  bool msb_first;
} trial;

#define assert_for(self, claim)                                                                    \
  do {                                                                                             \
    if (!(claim)) {                                                                                \
      char text[1024];                                                                             \
      ferry_shape_print((self)->shape, text, sizeof text);                                         \
      fail_msg("%s is false for %s%s", #claim, text, (self)->padded ? ", padded" : "");            \
    }                                                                                              \
  } while (0)

static size_t packed_bytes(const ferry_shape *leaf) {
  size_t bits = (size_t)ferry_type_bits(ferry_shape_type(leaf));
  for (int32_t axis = 0; axis < ferry_shape_rank(leaf); axis++) {
    bits *= (size_t)ferry_shape_dims(leaf)[axis];
  }
  return (bits + 7) / 8;
}

static void check_device_bytes(const trial *self, ferry_buffer *buffer) {
  for (size_t i = 0; i < self->sent->count; i++) {
    const ferry_shape *leaf = ferry_shape_leaf(self->shape, i);
    const ferry_region *region = &ferry_buffer_leaves(buffer)[i];
    const ferry_view *view = &self->sent->views[i];
    bool is_dynamic = ferry_shape_dynamic_axes(leaf) != 0;
    uint8_t *expected = rig_memory(region->size_bytes);
    uint8_t *actual = rig_memory(region->size_bytes);
    size_t bytes = reference_image(leaf, view, self->padded, self->msb_first, expected);
    bytes = self->padded ? packed_bytes(leaf) : bytes;
    rig_peek(actual, region->data, bytes);
    assert_for(self, memcmp(actual, expected, bytes) == 0);

    int32_t sizes[4];
    size_t sizes_bytes = is_dynamic ? (size_t)view->rank * sizeof *sizes : 0;
    if (sizes_bytes > 0) {
      const char *at_end = (const char *)region->data + region->size_bytes - sizes_bytes;
      rig_peek(sizes, self->padded ? region->padded_sizes : at_end, sizes_bytes);
    }
    for (size_t axis = 0; axis < sizes_bytes / sizeof *sizes; axis++) {
      assert_for(self, sizes[axis] == view->dims[axis]);
    }
  }
}

static ferry_buffer *dirty_buffer(const trial *self) {
  ferry_buffer *buffer = self->padded ? rig_padded_buffer(self->shape) : rig_buffer(self->shape);
  for (size_t i = 0; i < self->sent->count; i++) {
    const ferry_region *region = &ferry_buffer_leaves(buffer)[i];
    rig_poke(region->data, memset(rig_memory(region->size_bytes), 0x5B, region->size_bytes),
             region->size_bytes);
  }
  return buffer;
}

static ferry_stream *random_stream(void) {
  return below(2) == 0 ? rig.stream : NULL;
}

static void finish(ferry_event *event) {
  assert_ok(ferry_event_wait(event, FERRY_FOREVER, NULL));
  ferry_event_release(event);
}

// With room for either the bounds or just the live sizes.
static value *random_destination(const trial *self) {
  return rig_blank(self->shape, below(2) ? self->sent->dims : NULL, below(2) ? DENSE : STRIDED);
}

static void check_received(const trial *self, value *received, const int64_t *live) {
  size_t dims_bytes = ferry_shape_dim_count(self->shape) * sizeof *live;
  assert_for(self, memcmp(live, self->sent->dims, dims_bytes) == 0);
  assert_for(self, value_matches(self->sent, received->views));
  assert_for(self, value_has_only(received, self->sent));
}

static void try_transfers(const trial *self) {
  ferry_buffer *buffer = dirty_buffer(self);
  const value *sent = self->sent;
  ferry_event *event = NULL;
  if (below(2) == 0) {
    assert_ok(ferry_buffer_upload(buffer, random_stream(), sent->views, sent->count));
  } else {
    assert_ok(ferry_buffer_upload_async(buffer, random_stream(), sent->views, sent->count, NULL,
                                        NULL, &event));
    finish(event);
  }
  check_device_bytes(self, buffer);

  value *received = random_destination(self);
  int64_t *live = rig_memory(ferry_shape_dim_count(self->shape) * sizeof *live);
  if (below(2) == 0) {
    assert_ok(ferry_buffer_download(buffer, random_stream(), received->views, sent->count, live));
  } else {
    assert_ok(ferry_buffer_download_async(buffer, random_stream(), received->views, sent->count,
                                          live, NULL, NULL, &event));
    finish(event);
  }
  check_received(self, received, live);
}

static ferry_buffer *try_infeed(const trial *self) {
  ferry_buffer *buffer = dirty_buffer(self);
  const value *sent = self->sent;
  ferry_infeed *feed =
      rig_infeed((ferry_infeed_options){.capacity_items = 1, .padded = self->padded});
  completion returned = {0};
  bool lends = below(2) == 0;
  assert_ok(lends ? ferry_infeed_lend(feed, self->shape, sent->views, sent->count, note_completion,
                                      &returned, 0, NULL)
                  : put_value(feed, self->shape, sent));
  assert_ok(ferry_infeed_read(feed, random_stream(), self->shape, ferry_buffer_leaves(buffer),
                              sent->count, 0, NULL));
  check_device_bytes(self, buffer);
  if (lends) {
    await_completion(&returned);
  }
  assert_ok(ferry_stream_synchronize(rig.device, rig.stream));
  return buffer;
}

static void try_outfeed(const trial *self, ferry_buffer *buffer) {
  const value *sent = self->sent;
  ferry_outfeed *feed = rig_outfeed((ferry_outfeed_options){.capacity_items = 2});
  if (below(4) > 0) {
    assert_ok(ferry_outfeed_reserve(feed, self->shape));
  }
  for (int i = 0; i < 2; i++) {
    assert_ok(ferry_outfeed_write(feed, random_stream(), self->shape, ferry_buffer_leaves(buffer),
                                  sent->count, 0, 0, NULL));
  }
  ferry_message *message = take_one(feed);
  const ferry_view *views = ferry_message_leaves(message);
  for (size_t i = 0; i < sent->count; i++) {
    for (int32_t axis = 0; axis < views[i].rank; axis++) {
      assert_for(self, views[i].dims[axis] == sent->views[i].dims[axis]);
    }
  }
  assert_for(self, value_matches(sent, views));
  ferry_message_release(message);

  value *received = random_destination(self);
  int64_t *live = rig_memory(ferry_shape_dim_count(self->shape) * sizeof *live);
  assert_ok(ferry_outfeed_get(feed, received->views, sent->count, live, FERRY_FOREVER, NULL));
  check_received(self, received, live);
}

static uint64_t setting(const char *name, uint64_t fallback) {
  const char *text = getenv(name);
  return text ? strtoull(text, NULL, 10) : fallback;
}

static void run_trials(ferry_manager_options options, size_t trials, size_t most_elements) {
  rig_restart(options);
  rig.random.state = setting("FERRY_TEST_SEED", 1) + most_elements;
  for (size_t left = trials * setting("FERRY_TEST_ROUNDS", 1); left > 0; left--) {
    trial self = {
        .shape = random_tree(2, most_elements),
        .padded = below(3) == 0,
        .msb_first = options.subbyte_order == FERRY_SUBBYTE_MSB,
    };
    self.sent = rig_value(self.shape, random_live_sizes(self.shape), below(2) ? DENSE : STRIDED);
    try_transfers(&self);
    try_outfeed(&self, try_infeed(&self));
    rig_clear();
    ferry_shape_release(self.shape);
  }
}

static void small_trees_survive_every_path(void **state) {
  (void)state;
  run_trials((ferry_manager_options){0}, 200, 200);
}

// A small pool has small chunks, so these cross many of them.
static void trees_cut_into_many_chunks_survive_every_path(void **state) {
  (void)state;
  run_trials(
      (ferry_manager_options){.pinned_limit_bytes = 32 * KIB, .subbyte_order = FERRY_SUBBYTE_MSB},
      60, 12000);
}

static void trees_too_large_for_one_trip_survive_every_path(void **state) {
  (void)state;
  run_trials((ferry_manager_options){0}, 12, 150000);
}

DEFINE_GROUP(properties, RIG_TEST(small_trees_survive_every_path),
             RIG_TEST(trees_cut_into_many_chunks_survive_every_path),
             RIG_TEST(trees_too_large_for_one_trip_survive_every_path));
