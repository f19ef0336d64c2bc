#include "support/cargo.h"

#include <string.h>

#include "base/numbers.h"

// Every leaf is a window on the same noise, so that making and checking one is a single copy.
static unsigned char noise[FY_MIB];

__attribute__((constructor)) static void make_noise(void) {
  uint32_t state = 1;
  for (size_t i = 0; i < sizeof noise; i++) {
    state = state * 1664525U + 1013904223U;
    noise[i] = (unsigned char)(state >> 24);
  }
}

static const unsigned char *elements_of(size_t number, size_t leaf) {
  return noise + number * 1009 + leaf * 13;
}

static size_t leaf_bytes(const ferry_shape *leaf, const int64_t *dims) {
  size_t bytes = (size_t)ferry_type_bits(ferry_shape_type(leaf)) / 8;
  for (int32_t axis = 0; axis < ferry_shape_rank(leaf); axis++) {
    bytes *= (size_t)dims[axis];
  }
  return bytes;
}

static void find_live_sizes(const ferry_shape *leaf, size_t number, int64_t *out_dims) {
  for (int32_t axis = 0; axis < ferry_shape_rank(leaf); axis++) {
    bool is_dynamic = (ferry_shape_dynamic_axes(leaf) >> axis & 1) != 0;
    out_dims[axis] = ferry_shape_dims(leaf)[axis] - (is_dynamic ? (int64_t)number + 1 : 0);
  }
}

static size_t room_for(const ferry_shape *leaf) {
  return fy_align_up(leaf_bytes(leaf, ferry_shape_dims(leaf)), FY_CACHE_LINE);
}

size_t cargo_bytes(const ferry_shape *shape) {
  size_t bytes = 0;
  for (size_t i = 0; i < ferry_shape_leaf_count(shape); i++) {
    bytes += room_for(ferry_shape_leaf(shape, i));
  }
  return bytes;
}

void cargo_wipe(cargo *self) {
  char *next = self->memory;
  self->count = ferry_shape_leaf_count(self->shape);
  for (size_t i = 0; i < self->count; i++) {
    const ferry_shape *leaf = ferry_shape_leaf(self->shape, i);
    self->views[i] = (ferry_view){.data = next,
                                  .type = (int32_t)ferry_shape_type(leaf),
                                  .rank = ferry_shape_rank(leaf),
                                  .dims = ferry_shape_dims(leaf)};
    next += room_for(leaf);
  }
  memset(self->memory, 0x77, (size_t)(next - self->memory));
  memset(self->dims, 0xFF, sizeof self->dims);
}

void cargo_pack(cargo *self, size_t number) {
  cargo_wipe(self);
  int64_t *dims = self->dims;
  for (size_t i = 0; i < self->count; dims += self->views[i++].rank) {
    const ferry_shape *leaf = ferry_shape_leaf(self->shape, i);
    find_live_sizes(leaf, number, dims);
    self->views[i].dims = dims;
    memcpy(self->views[i].data, elements_of(number, i), leaf_bytes(leaf, dims));
  }
}

bool cargo_matches(const ferry_shape *shape, const ferry_view *views, const int64_t *dims,
                   size_t number) {
  for (size_t i = 0, dim = 0; i < ferry_shape_leaf_count(shape); dim += (size_t)views[i++].rank) {
    const ferry_shape *leaf = ferry_shape_leaf(shape, i);
    const int64_t *found = dims != NULL ? dims + dim : views[i].dims;
    int64_t live[CARGO_MAX_RANK] = {0};
    find_live_sizes(leaf, number, live);
    for (int32_t axis = 0; axis < ferry_shape_rank(leaf); axis++) {
      if (found[axis] != live[axis]) {
        return false;
      }
    }
    if (memcmp(views[i].data, elements_of(number, i), leaf_bytes(leaf, live)) != 0) {
      return false;
    }
  }
  return true;
}
