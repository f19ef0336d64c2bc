#include "cargo.h"

#include <stdlib.h>
#include <string.h>

void fill_with_noise(void *data, size_t bytes) {
  uint64_t state = bytes;
  for (size_t done = 0; done < bytes; done += sizeof state) {
    state = state * UINT64_C(6364136223846793005) + 1;
    uint64_t word = state ^ state >> 32;
    if (bytes - done >= sizeof word) {
      memcpy((char *)data + done, &word, sizeof word);
    } else {
      memcpy((char *)data + done, &word, bytes - done);
    }
  }
}

static ferry_shape *repeat(const ferry_shape *leaf, size_t leaves) {
  if (leaves == 1) {
    return ferry_shape_retain(leaf);
  }
  const ferry_shape **children = allocate(leaves * sizeof *children);
  for (size_t i = 0; i < leaves; i++) {
    children[i] = leaf;
  }
  ferry_shape *tuple;
  must(ferry_shape_create_tuple(children, leaves, &tuple));
  free(children);
  return tuple;
}

static void choose_live_sizes(cargo *self, const ferry_shape *leaf) {
  self->leaf_bytes = ((size_t)ferry_type_bits(ferry_shape_type(leaf)) + 7) / 8;
  for (int32_t axis = 0; axis < ferry_shape_rank(leaf); axis++) {
    bool is_dynamic = ferry_shape_dynamic_axes(leaf) >> axis & 1;
    self->live[axis] = ferry_shape_dims(leaf)[axis] / (is_dynamic ? 2 : 1);
    self->leaf_bytes *= (size_t)self->live[axis];
  }
  self->bytes = self->leaves * self->leaf_bytes;
}

static ferry_view *views_of(const cargo *self, const ferry_shape *leaf, uint8_t *data) {
  ferry_view *views = allocate(self->leaves * sizeof *views);
  for (size_t i = 0; i < self->leaves; i++) {
    views[i] = (ferry_view){.data = data + i * self->leaf_bytes,
                            .type = (int32_t)ferry_shape_type(leaf),
                            .rank = ferry_shape_rank(leaf),
                            .dims = self->live};
  }
  return views;
}

cargo *cargo_create(rig *on, size_t leaves, label leaf_shape) {
  ferry_shape *leaf;
  must(ferry_shape_parse(leaf_shape.text, strlen(leaf_shape.text), &leaf));
  cargo *self = allocate(sizeof *self);
  *self = (cargo){.rig = on, .stream = on->stream, .shape = repeat(leaf, leaves), .leaves = leaves};
  choose_live_sizes(self, leaf);
  self->source = allocate(self->bytes);
  self->destination = allocate(self->bytes);
  self->source_views = views_of(self, leaf, self->source);
  self->destination_views = views_of(self, leaf, self->destination);
  ferry_shape_release(leaf);

  must(ferry_buffer_allocate(on->device, self->shape, NULL, &self->buffer));
  self->regions = ferry_buffer_leaves(self->buffer);
  fill_with_noise(self->source, self->bytes);
  cargo_upload(self);
  return self;
}

void cargo_destroy(cargo *self) {
  ferry_buffer_release(self->buffer);
  ferry_shape_release(self->shape);
  must(ferry_manager_trim(self->rig->manager));
  free(self->source);
  free(self->destination);
  free(self->source_views);
  free(self->destination_views);
  free(self);
}

label cargo_label(const cargo *self) {
  label each = size_label(self->leaf_bytes);
  return self->leaves == 1 ? each : label_of("%zu leaves of %s", self->leaves, each.text);
}

void cargo_upload(void *context) {
  cargo *self = context;
  must(ferry_buffer_upload(self->buffer, self->stream, self->source_views, self->leaves));
}

void cargo_download(void *context) {
  cargo *self = context;
  must(ferry_buffer_download(self->buffer, self->stream, self->destination_views, self->leaves,
                             NULL));
}

static void push_destination(void *context) {
  const cargo *self = context;
  for (size_t i = 0; i < self->leaves; i++) {
    raw_copy(self->rig, FY_HOST_TO_DEVICE, self->regions[i].data, self->destination_views[i].data,
             self->leaf_bytes);
  }
  raw_wait(self->rig);
}

static void pull_destination(void *context) {
  const cargo *self = context;
  for (size_t i = 0; i < self->leaves; i++) {
    raw_copy(self->rig, FY_DEVICE_TO_HOST, self->destination_views[i].data, self->regions[i].data,
             self->leaf_bytes);
  }
  raw_wait(self->rig);
}

outcome cargo_on_device(cargo *self) {
  return (outcome){self->destination, self->source,     self->bytes,
                   push_destination,  pull_destination, self};
}

outcome cargo_on_host(cargo *self) {
  return (outcome){.actual = self->destination, .expected = self->source, .bytes = self->bytes};
}
