// Reads device buffers whose stored sizes are anything at all. An input is a shape's text, a
// newline, and the bytes that the sizes are taken from.
#include <string.h>

#include "ferry/ferry.h"
#include "fuzz.h"

enum {
  MAX_LEAVES = 8,
  MAX_LEAF_BYTES = 300 << 10, // Above the size at which a download takes a second trip.
};

typedef struct subject {
  const ferry_shape *shape;
  size_t count;
  ferry_region regions[MAX_LEAVES];
  ferry_view views[MAX_LEAVES];
  int64_t sizes[MAX_LEAVES * FERRY_MAX_RANK];
  bool is_possible;
} subject;

// Exactly as large as asked, so that the sanitizer sees the first byte out of range.
static void *allocate(size_t bytes) {
  void *memory = calloc(bytes > 0 ? bytes : 1, 1);
  fuzz_check(memory != NULL);
  return memory;
}

static bool is_affordable(const ferry_shape *shape) {
  bool affordable = ferry_shape_leaf_count(shape) <= MAX_LEAVES;
  for (size_t i = 0; affordable && i < ferry_shape_leaf_count(shape); i++) {
    affordable = ferry_shape_device_bytes(ferry_shape_leaf(shape, i), 8) <= MAX_LEAF_BYTES;
  }
  return affordable;
}

// Returns the next free place in the list of sizes.
static int64_t *prepare_leaf(subject *self, size_t index, int64_t *sizes, const uint8_t **input,
                             const uint8_t *end) {
  const ferry_shape *leaf = ferry_shape_leaf(self->shape, index);
  size_t bytes = (size_t)ferry_shape_device_bytes(leaf, 8);
  int32_t rank = ferry_shape_rank(leaf);
  uint64_t dynamic_axes = ferry_shape_dynamic_axes(leaf);
  char *data = allocate(bytes);
  self->regions[index] = (ferry_region){.data = data, .size_bytes = bytes};
  self->views[index] = (ferry_view){allocate(8 * bytes), (int32_t)ferry_shape_type(leaf), rank,
                                    ferry_shape_dims(leaf), NULL};
  for (int32_t axis = 0; axis < rank; axis++) {
    int64_t bound = ferry_shape_dims(leaf)[axis];
    sizes[axis] = bound;
    if (dynamic_axes == 0) {
      continue;
    }
    int32_t size = (int32_t)bound;
    if (end - *input >= (ptrdiff_t)sizeof size) {
      memcpy(&size, *input, sizeof size);
      *input += sizeof size;
    }
    memcpy(data + bytes - (size_t)(rank - axis) * sizeof size, &size, sizeof size);
    sizes[axis] = size;
    self->is_possible &= (dynamic_axes >> axis) & 1 ? size >= 0 && size <= bound : size == bound;
  }
  return sizes + rank;
}

static void check_outcome(const subject *self, ferry_error *error, const int64_t *live) {
  fuzz_check(ferry_error_code(error) == (self->is_possible ? FERRY_OK : FERRY_INVALID_ARGUMENT));
  fuzz_check(error != NULL ||
             memcmp(live, self->sizes, ferry_shape_dim_count(self->shape) * sizeof *live) == 0);
  ferry_error_destroy(error);
}

static void read_every_way(const subject *self, ferry_buffer *buffer, ferry_stream *stream) {
  int64_t live[MAX_LEAVES * FERRY_MAX_RANK];
  check_outcome(self,
                ferry_buffer_read_sizes(buffer, stream, live, ferry_shape_dim_count(self->shape)),
                live);
  check_outcome(self, ferry_buffer_download(buffer, stream, self->views, self->count, live), live);

  ferry_outfeed *feed = NULL;
  fuzz_check(ferry_outfeed_create(ferry_buffer_device(buffer), NULL, &feed) == NULL);
  for (int i = 0; i < 2; i++) {
    fuzz_check(ferry_outfeed_write(feed, stream, self->shape, self->regions, self->count, 0, 0,
                                   NULL) == NULL);
  }
  check_outcome(self, ferry_outfeed_get(feed, self->views, self->count, live, FERRY_FOREVER, NULL),
                live);
  ferry_message *message = NULL;
  size_t count = 0;
  check_outcome(self, ferry_outfeed_take(feed, 1, FERRY_FOREVER, NULL, &message, &count), live);
  ferry_message_release(message);
  ferry_outfeed_release(feed);
}

static void try_shape(const ferry_shape *shape, const uint8_t *input, const uint8_t *end) {
  // A manager for each input, so that whatever is left afterwards is a leak.
  ferry_manager *manager = NULL;
  ferry_device *device = NULL;
  ferry_stream *stream = NULL;
  fuzz_check(ferry_manager_create(FERRY_PLATFORM_HOST, NULL, &manager) == NULL);
  fuzz_check(ferry_manager_device(manager, 0, &device) == NULL);
  fuzz_check(ferry_stream_create(device, &stream) == NULL);
  subject self = {.shape = shape, .count = ferry_shape_leaf_count(shape), .is_possible = true};
  int64_t *sizes = self.sizes;
  for (size_t i = 0; i < self.count; i++) {
    sizes = prepare_leaf(&self, i, sizes, &input, end);
  }
  // Some shapes that parse cannot be transferred.
  ferry_buffer *buffer = NULL;
  ferry_error_destroy(ferry_buffer_wrap(device, shape, self.regions, self.count, NULL, &buffer));
  if (buffer != NULL) {
    read_every_way(&self, buffer, NULL);
    read_every_way(&self, buffer, stream);
  }
  ferry_buffer_release(buffer);
  ferry_stream_destroy(device, stream);
  fuzz_check(ferry_manager_destroy(manager) == NULL);
  for (size_t i = 0; i < self.count; i++) {
    free(self.regions[i].data);
    free(self.views[i].data);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *newline = size > 0 ? memchr(data, '\n', size) : NULL;
  ferry_shape *shape = NULL;
  if (newline != NULL) {
    ferry_error_destroy(ferry_shape_parse((const char *)data, (size_t)(newline - data), &shape));
  }
  if (shape != NULL && is_affordable(shape)) {
    try_shape(shape, newline + 1, data + size);
  }
  ferry_shape_release(shape);
  return 0;
}
