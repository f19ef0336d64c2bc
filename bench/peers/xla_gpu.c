#include "peers/xla_gpu.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "counts.h"
#include "layout/layout.h"

enum {
  SLOTS = 1024,
  SLOT_BYTES = 128,
  STAGING_BYTES = 128 << 20,
};

struct xla_gpu {
  cargo *load;
  const rig *rig;
  pthread_mutex_t mutex; // Guards the slots and the staging buffer.
  ferry_block *slots;
  size_t slots_taken;
  ferry_block *staging;
  void *item[]; // The leaves of the item in flight.
};

xla_gpu *xla_gpu_create(cargo *load) {
  xla_gpu *self = allocate(sizeof *self + load->leaves * sizeof *self->item);
  *self = (xla_gpu){.load = load, .rig = load->rig, .mutex = PTHREAD_MUTEX_INITIALIZER};
  // No leaf or table would reach the rest of the staging buffer, so that is not pinned.
  size_t staging_bytes =
      fy_min(fy_max(load->leaf_bytes, load->leaves * sizeof(void *)), STAGING_BYTES);
  must(ferry_pinned_acquire(load->rig->manager, SLOTS * SLOT_BYTES, &self->slots));
  must(ferry_pinned_acquire(load->rig->manager, staging_bytes, &self->staging));
  return self;
}

void xla_gpu_destroy(xla_gpu *self) {
  ferry_block_release(self->slots);
  ferry_block_release(self->staging);
  free(self);
}

// Not `allocate`, whose zeroing would be charged to the peer.
static void *fresh_memory(size_t bytes) {
  void *data = malloc(bytes);
  if (data == NULL) {
    fail("cannot allocate %zu bytes", bytes);
  }
  return data;
}

static int32_t *take_slot(xla_gpu *self) {
  pthread_mutex_lock(&self->mutex);
  size_t index = self->slots_taken++;
  pthread_mutex_unlock(&self->mutex);
  return index < SLOTS ? (int32_t *)ferry_block_data(self->slots) + index * SLOT_BYTES / 4
                       : fresh_memory(SLOT_BYTES);
}

static void return_last_slot(xla_gpu *self, int32_t *slot) {
  pthread_mutex_lock(&self->mutex);
  size_t index = --self->slots_taken;
  pthread_mutex_unlock(&self->mutex);
  if (index >= SLOTS) {
    free(slot);
  }
}

void xla_gpu_read_sizes(xla_gpu *self, int64_t *out_dims) {
  const cargo *load = self->load;
  size_t offset = (size_t)ferry_shape_device_bytes(ferry_shape_leaf(load->shape, 0), 0) - 4;
  int32_t **slots = fresh_memory(load->leaves * sizeof *slots);
  for (size_t i = 0; i < load->leaves; i++) {
    slots[i] = take_slot(self);
    raw_copy(self->rig, RAW_DOWNLOAD, slots[i], (char *)load->regions[i].data + offset, 4);
  }
  raw_wait(self->rig);
  for (size_t i = load->leaves; i-- > 0;) {
    out_dims[i] = *slots[i];
    return_last_slot(self, slots[i]);
  }
  free(slots);
}

static void pass_through_staging(xla_gpu *self, raw_direction direction, uint8_t *to,
                                 const uint8_t *from, size_t bytes) {
  void *staging = ferry_block_data(self->staging);
  pthread_mutex_lock(&self->mutex);
  for (size_t done = 0; done < bytes; done += STAGING_BYTES) {
    size_t piece = fy_min(bytes - done, STAGING_BYTES);
    if (direction == RAW_UPLOAD) {
      memcpy(staging, from + done, piece);
      raw_copy(self->rig, direction, to + done, staging, piece);
      raw_wait(self->rig);
    } else {
      raw_copy(self->rig, direction, staging, from + done, piece);
      raw_wait(self->rig);
      memcpy(to + done, staging, piece);
    }
  }
  pthread_mutex_unlock(&self->mutex);
}

// Null if the leaf is in the device's layout already. XLA's own relayout is slower than this one,
// which is ferry's.
static uint8_t *relaid_copy(const ferry_shape *leaf, const ferry_view *view) {
  const int64_t *minor_to_major = ferry_shape_minor_to_major(leaf);
  if (minor_to_major[0] == view->rank - 1) {
    return NULL;
  }
  fy_layout layout;
  fy_layout_init(&layout, &(fy_layout_spec){.rank = view->rank,
                                            .element_bits = ferry_type_bits(ferry_shape_type(leaf)),
                                            .dims = view->dims,
                                            .minor_to_major = minor_to_major});
  uint8_t *temporary = fresh_memory(layout.image_bytes);
  fy_layout_gather(&layout, view->data, 0, layout.image_bytes, temporary);
  return temporary;
}

static void write_tuple_table(xla_gpu *self) {
  const cargo *load = self->load;
  void **addresses = fresh_memory(load->leaves * sizeof *addresses);
  for (size_t i = 0; i < load->leaves; i++) {
    addresses[i] = load->regions[i].data;
  }
  pass_through_staging(self, RAW_UPLOAD, ferry_buffer_tables(load->buffer)->data,
                       (uint8_t *)addresses, load->leaves * sizeof *addresses);
  free(addresses);
}

void xla_gpu_upload(void *context) {
  xla_gpu *self = context;
  const cargo *load = self->load;
  if (load->leaves > 1) {
    write_tuple_table(self);
  }
  for (size_t i = 0; i < load->leaves; i++) {
    const ferry_view *view = &load->source_views[i];
    uint8_t *temporary = relaid_copy(ferry_shape_leaf(load->shape, i), view);
    pass_through_staging(self, RAW_UPLOAD, load->regions[i].data,
                         temporary != NULL ? temporary : view->data, load->leaf_bytes);
    free(temporary);
  }
}

void xla_gpu_download(void *context) {
  xla_gpu *self = context;
  const cargo *load = self->load;
  if (ferry_shape_dynamic_axes(ferry_shape_leaf(load->shape, 0)) != 0) {
    int64_t *dims = fresh_memory(load->leaves * sizeof *dims);
    xla_gpu_read_sizes(self, dims);
    free(dims);
  }
  for (size_t i = 0; i < load->leaves; i++) {
    pass_through_staging(self, RAW_DOWNLOAD, load->destination_views[i].data, load->regions[i].data,
                         load->leaf_bytes);
  }
}

// It must wait before it can free the item.
static void read_infeed(void *context) {
  const xla_gpu *self = context;
  const cargo *load = self->load;
  const rig *on = self->rig;
  for (size_t i = 0; i < load->leaves; i++) {
    raw_copy(on, RAW_ON_DEVICE, load->regions[i].data, self->item[i], load->leaf_bytes);
  }
  raw_wait(on);
  for (size_t i = 0; i < load->leaves; i++) {
    raw_free(on->raw, self->item[i]);
  }
}

void xla_gpu_infeed(void *context) {
  xla_gpu *self = context;
  const cargo *load = self->load;
  const rig *on = self->rig;
  for (size_t i = 0; i < load->leaves; i++) {
    self->item[i] = raw_allocate(on->raw, load->leaf_bytes);
    raw_copy(on, RAW_UPLOAD, self->item[i], load->source_views[i].data, load->leaf_bytes);
  }
  raw_wait(on);
  as_program(read_infeed, self);
}

// The reader is taken to be there already, which spares the program its first wait.
static void write_outfeed(void *context) {
  const xla_gpu *self = context;
  const cargo *load = self->load;
  for (size_t i = 0; i < load->leaves; i++) {
    raw_copy(self->rig, RAW_DOWNLOAD, load->destination_views[i].data, load->regions[i].data,
             load->leaf_bytes);
  }
  raw_wait(self->rig);
}

void xla_gpu_outfeed(void *context) {
  as_program(write_outfeed, context);
}

static void *fresh_copy(const void *data, size_t bytes) {
  return memcpy(fresh_memory(bytes), data, bytes);
}

static void call_function(xla_gpu *self) {
  for (size_t i = 0; i < self->load->leaves; i++) {
    void *operand = self->item[i];
    self->item[i] = fresh_copy(operand, self->load->leaf_bytes);
    free(operand);
  }
}

void xla_gpu_call_back(xla_gpu *self, const cargo *results) {
  const cargo *load = self->load;
  for (size_t i = 0; i < load->leaves; i++) {
    self->item[i] = fresh_memory(load->leaf_bytes);
    raw_copy(self->rig, RAW_DOWNLOAD, self->item[i], load->regions[i].data, load->leaf_bytes);
  }
  raw_wait(self->rig);
  call_function(self);
  for (size_t i = 0; i < load->leaves; i++) {
    raw_copy(self->rig, RAW_UPLOAD, results->regions[i].data, self->item[i], load->leaf_bytes);
  }
  raw_wait(self->rig);
  for (size_t i = 0; i < load->leaves; i++) {
    free(self->item[i]);
  }
}

const void *xla_gpu_fetch_operand(xla_gpu *self, size_t leaf) {
  void *staging = ferry_block_data(self->staging);
  raw_copy(self->rig, RAW_DOWNLOAD, staging, self->load->regions[leaf].data,
           self->load->leaf_bytes);
  raw_wait(self->rig);
  return staging;
}

void xla_gpu_store_result(const cargo *results, size_t leaf, const void *data) {
  raw_copy(results->rig, RAW_UPLOAD, results->regions[leaf].data, data, results->leaf_bytes);
  raw_wait(results->rig);
}

// Each value is converted to the host's layout and back, which at best is a copy.
void xla_gpu_send_and_receive(xla_gpu *self, const cargo *results) {
  const cargo *load = self->load;
  for (size_t i = 0; i < load->leaves; i++) {
    self->item[i] = fresh_copy(xla_gpu_fetch_operand(self, i), load->leaf_bytes);
  }
  call_function(self);
  for (size_t i = 0; i < load->leaves; i++) {
    void *converted = fresh_copy(self->item[i], load->leaf_bytes);
    xla_gpu_store_result(results, i, converted);
    free(converted);
    free(self->item[i]);
  }
}
