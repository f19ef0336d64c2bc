#include "conformance/value.h"

#include <stdlib.h>

#include "support/check.h"

static size_t element_bytes(const ferry_view *view) {
  return ((size_t)ferry_type_bits((ferry_type)view->type) + 7) / 8;
}

static size_t element_count(const ferry_view *view) {
  size_t count = view->type == FERRY_TYPE_TOKEN ? 0 : 1;
  for (int32_t axis = 0; axis < view->rank; axis++) {
    count *= (size_t)view->dims[axis];
  }
  return count;
}

// The element that is `position` in row-major order over `dims`.
static uint8_t *element_at(const ferry_view *view, const int64_t *dims, size_t position) {
  if (view->byte_strides == NULL) {
    return (uint8_t *)view->data + position * element_bytes(view);
  }
  int64_t offset = 0;
  for (int32_t axis = view->rank - 1; axis >= 0; axis--) {
    offset += (int64_t)(position % (size_t)dims[axis]) * view->byte_strides[axis];
    position /= (size_t)dims[axis];
  }
  return (uint8_t *)view->data + offset;
}

static void *allocate(size_t count, size_t bytes) {
  void *memory = calloc(count + 1, bytes);
  if (memory == NULL) {
    abort();
  }
  return memory;
}

// Returns the size of the memory, and the offset of the element at index zero.
static size_t choose_strides(const ferry_view *view, int64_t *strides, random_source *random,
                             size_t *out_origin) {
  int32_t order[FERRY_MAX_RANK] = {0};
  for (int32_t axis = 0; axis < view->rank; axis++) {
    size_t other = random_below(random, (size_t)axis + 1);
    order[axis] = order[other];
    order[other] = axis;
  }
  size_t misalignment = random_below(random, 4);
  size_t span = element_bytes(view);
  *out_origin = misalignment;
  for (int32_t i = 0; i < view->rank; i++) {
    size_t steps = view->dims[order[i]] > 0 ? (size_t)view->dims[order[i]] - 1 : 0;
    size_t stride = span + (random_below(random, 3) == 0 ? random_below(random, 9) : 0);
    bool is_reversed = random_below(random, 4) == 0;
    strides[order[i]] = is_reversed ? -(int64_t)stride : (int64_t)stride;
    *out_origin += is_reversed ? steps * stride : 0;
    span += steps * stride;
  }
  return misalignment + span;
}

value value_blank(const ferry_shape *shape, const int64_t *dims, arrangement how,
                  random_source *random) {
  size_t count = ferry_shape_leaf_count(shape);
  value self = {
      .count = count,
      .views = allocate(count, sizeof *self.views),
      .dims = allocate(ferry_shape_dim_count(shape), sizeof *self.dims),
      .strides = allocate(ferry_shape_dim_count(shape), sizeof *self.strides),
      .memory = allocate(count, sizeof *self.memory),
      .memory_bytes = allocate(count, sizeof *self.memory_bytes),
  };
  for (size_t i = 0, dim = 0; i < count; i++) {
    const ferry_shape *leaf = ferry_shape_leaf(shape, i);
    ferry_view *view = &self.views[i];
    *view = (ferry_view){
        .type = (int32_t)ferry_shape_type(leaf),
        .rank = ferry_shape_rank(leaf),
        .dims = self.dims + dim,
        .byte_strides = how == STRIDED ? self.strides + dim : NULL,
    };
    for (size_t axis = 0; axis < (size_t)view->rank; axis++) {
      self.dims[dim + axis] = dims ? dims[dim + axis] : ferry_shape_dims(leaf)[axis];
    }
    size_t origin = 0;
    self.memory_bytes[i] = how == STRIDED
                               ? choose_strides(view, self.strides + dim, random, &origin)
                               : element_count(view) * element_bytes(view);
    self.memory[i] = memset(allocate(self.memory_bytes[i], 1), UNTOUCHED, self.memory_bytes[i]);
    view->data = self.memory[i] + origin;
    dim += (size_t)view->rank;
  }
  return self;
}

static uint8_t value_mask(const ferry_view *view) {
  int32_t bits = view->type == FERRY_TYPE_PRED ? 1 : ferry_type_bits((ferry_type)view->type);
  return (uint8_t)(bits < 8 ? (1U << bits) - 1 : 0xFF);
}

value value_random(const ferry_shape *shape, const int64_t *dims, arrangement how,
                   random_source *random) {
  value self = value_blank(shape, dims, how, random);
  for (size_t i = 0; i < self.count; i++) {
    uint8_t mask = value_mask(&self.views[i]);
    uint32_t word = 0;
    for (size_t byte = 0; byte < self.memory_bytes[i]; byte++) {
      word = byte % 4 == 0 ? random_next(random) : word >> 8;
      self.memory[i][byte] = (uint8_t)word & mask;
    }
  }
  return self;
}

void value_free(value *self) {
  for (size_t i = 0; i < self->count; i++) {
    free(self->memory[i]);
  }
  free(self->views);
  free(self->dims);
  free(self->strides);
  free(self->memory);
  free(self->memory_bytes);
}

static bool leaf_matches(const ferry_view *expected, const ferry_view *actual) {
  size_t count = element_count(expected);
  size_t bytes = element_bytes(expected);
  if (count > 0 && expected->byte_strides == NULL && actual->byte_strides == NULL) {
    return memcmp(expected->data, actual->data, count * bytes) == 0;
  }
  for (size_t position = 0; position < count; position++) {
    if (memcmp(element_at(expected, expected->dims, position),
               element_at(actual, expected->dims, position), bytes) != 0) {
      return false;
    }
  }
  return true;
}

bool value_matches(const value *expected, const ferry_view *actual) {
  for (size_t i = 0; i < expected->count; i++) {
    if (actual[i].type != expected->views[i].type || actual[i].rank != expected->views[i].rank ||
        !leaf_matches(&expected->views[i], &actual[i])) {
      return false;
    }
  }
  return true;
}

bool value_has_only(value *self, const value *like) {
  for (size_t i = 0; i < self->count; i++) {
    const ferry_view *view = &like->views[i];
    for (size_t position = 0, count = element_count(view); position < count; position++) {
      memset(element_at(&self->views[i], view->dims, position), UNTOUCHED, element_bytes(view));
    }
  }
  return value_is_untouched(self);
}

bool value_is_untouched(const value *self) {
  for (size_t i = 0; i < self->count; i++) {
    for (size_t byte = 0; byte < self->memory_bytes[i]; byte++) {
      if (self->memory[i][byte] != UNTOUCHED) {
        return false;
      }
    }
  }
  return true;
}

static size_t device_position(const ferry_shape *leaf, const int64_t *live, const int64_t *extents,
                              size_t position) {
  size_t index[FERRY_MAX_RANK];
  for (int32_t axis = ferry_shape_rank(leaf) - 1; axis >= 0; axis--) {
    index[axis] = position % (size_t)live[axis];
    position /= (size_t)live[axis];
  }
  size_t result = 0;
  for (int32_t i = ferry_shape_rank(leaf) - 1; i >= 0; i--) {
    int64_t axis = ferry_shape_minor_to_major(leaf)[i];
    result = result * (size_t)extents[axis] + index[axis];
  }
  return result;
}

size_t reference_image(const ferry_shape *leaf, const ferry_view *view, bool padded, bool msb_first,
                       uint8_t *image) {
  const int64_t *extents = padded ? ferry_shape_dims(leaf) : view->dims;
  size_t bits = (size_t)ferry_type_bits(ferry_shape_type(leaf));
  size_t end_bit = 0;
  for (size_t position = 0, count = element_count(view); position < count; position++) {
    const uint8_t *element = element_at(view, view->dims, position);
    size_t bit = device_position(leaf, view->dims, extents, position) * bits;
    if (bits >= 8) {
      memcpy(image + bit / 8, element, bits / 8);
    } else {
      image[bit / 8] |= (uint8_t)(*element << (msb_first ? 8 - bits - bit % 8 : bit % 8));
    }
    end_bit = bit + bits;
  }
  return (end_bit + 7) / 8;
}
