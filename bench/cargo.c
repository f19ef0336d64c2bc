#include "cargo.h"

#include <stdlib.h>
#include <string.h>

#include "free_link.h"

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

// Returns the leaf's bytes on the host.
static size_t choose_live_sizes(const ferry_shape *leaf, int64_t *out_live) {
  size_t bytes = ((size_t)ferry_type_bits(ferry_shape_type(leaf)) + 7) / 8;
  for (int32_t axis = 0; axis < ferry_shape_rank(leaf); axis++) {
    bool is_dynamic = ferry_shape_dynamic_axes(leaf) >> axis & 1;
    out_live[axis] = ferry_shape_dims(leaf)[axis] / (is_dynamic ? 2 : 1);
    bytes *= (size_t)out_live[axis];
  }
  return bytes;
}

static void lay_out_on_host(cargo *self, const ferry_shape *const *leaves) {
  size_t *offsets = allocate(self->leaves * sizeof *offsets);
  int64_t *live = self->live = allocate(ferry_shape_dim_count(self->shape) * sizeof *live);
  self->source_views = allocate(self->leaves * sizeof(ferry_view));
  self->destination_views = allocate(self->leaves * sizeof(ferry_view));
  for (size_t i = 0; i < self->leaves; live += ferry_shape_rank(leaves[i++])) {
    size_t bytes = choose_live_sizes(leaves[i], live);
    self->leaf_bytes = i == 0 || bytes == self->leaf_bytes ? bytes : 0;
    offsets[i] = self->bytes;
    self->bytes += bytes;
    self->source_views[i] = self->destination_views[i] =
        (ferry_view){.type = (int32_t)ferry_shape_type(leaves[i]),
                     .rank = ferry_shape_rank(leaves[i]),
                     .dims = live};
  }
  self->source = allocate(self->bytes);
  self->destination = allocate(self->bytes);
  for (size_t i = 0; i < self->leaves; i++) {
    self->source_views[i].data = self->source + offsets[i];
    self->destination_views[i].data = self->destination + offsets[i];
  }
  free(offsets);
}

// Takes the list and a reference to each of its shapes.
static cargo *create(rig *on, const ferry_shape **leaves, size_t count) {
  cargo *self = allocate(sizeof *self);
  *self = (cargo){.rig = on, .stream = on->stream, .leaves = count};
  if (count == 1) {
    self->shape = ferry_shape_retain(leaves[0]);
  } else {
    must(ferry_shape_create_tuple(leaves, count, &self->shape));
  }
  lay_out_on_host(self, leaves);
  for (size_t i = 0; i < count; i++) {
    ferry_shape_release((ferry_shape *)leaves[i]);
  }
  free(leaves);

  must(ferry_buffer_allocate(on->device, self->shape, NULL, &self->buffer));
  self->regions = ferry_buffer_leaves(self->buffer);
  fill_with_noise(self->source, self->bytes);
  free_link_carry(true);
  cargo_upload(self);
  free_link_carry(false);
  return self;
}

cargo *cargo_create(rig *on, size_t leaves, label leaf_shape) {
  ferry_shape *leaf;
  must(ferry_shape_parse(leaf_shape.text, strlen(leaf_shape.text), &leaf));
  const ferry_shape **list = allocate(leaves * sizeof *list);
  for (size_t i = 0; i < leaves; i++) {
    list[i] = ferry_shape_retain(leaf);
  }
  ferry_shape_release(leaf);
  return create(on, list, leaves);
}

cargo *cargo_create_array(rig *on, size_t bytes) {
  return cargo_create_tuple(on, &bytes, 1);
}

cargo *cargo_create_tuple(rig *on, const size_t *leaf_bytes, size_t leaves) {
  const ferry_shape **list = allocate(leaves * sizeof *list);
  for (size_t i = 0; i < leaves; i++) {
    ferry_shape *leaf;
    must(ferry_shape_create_array(FERRY_TYPE_U8, 1, &(int64_t){(int64_t)leaf_bytes[i]}, NULL,
                                  &leaf));
    list[i] = leaf;
  }
  return create(on, list, leaves);
}

void cargo_destroy(cargo *self) {
  ferry_buffer_release(self->buffer);
  ferry_shape_release(self->shape);
  must(ferry_manager_trim(self->rig->manager));
  free(self->live);
  free(self->source);
  free(self->destination);
  free(self->source_views);
  free(self->destination_views);
  free(self);
}

label cargo_label(const cargo *self) {
  if (self->leaf_bytes == 0) {
    return label_of("%zu mixed leaves in %s", self->leaves, size_label(self->bytes).text);
  }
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

void cargo_copy_leaves(const cargo *self, raw_direction direction, const ferry_view *views) {
  bool uploads = direction == RAW_UPLOAD;
  for (size_t i = 0; i < self->leaves; i++) {
    void *device = self->regions[i].data;
    raw_copy(self->rig, direction, uploads ? device : views[i].data,
             uploads ? views[i].data : device,
             self->leaf_bytes > 0 ? self->leaf_bytes : self->regions[i].size_bytes);
  }
  raw_wait(self->rig);
}

static void push_destination(void *context) {
  const cargo *self = context;
  cargo_copy_leaves(self, RAW_UPLOAD, self->destination_views);
}

static void pull_destination(void *context) {
  const cargo *self = context;
  cargo_copy_leaves(self, RAW_DOWNLOAD, self->destination_views);
}

outcome cargo_on_device(cargo *self) {
  return (outcome){self->destination, self->source,     self->bytes,
                   push_destination,  pull_destination, .context = self};
}

outcome cargo_on_host(cargo *self) {
  return (outcome){.actual = self->destination, .expected = self->source, .bytes = self->bytes};
}
