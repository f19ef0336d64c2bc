// A tree of leaves to move: a device buffer, a source and a destination on the host.
#ifndef FERRY_BENCH_CARGO_H
#define FERRY_BENCH_CARGO_H

#include "rig.h"

typedef struct cargo {
  rig *rig;
  ferry_stream *stream; // What ferry's transfers are given: at first the rig's.
  ferry_shape *shape;
  ferry_buffer *buffer;
  const ferry_region *regions;
  size_t leaves;
  size_t leaf_bytes; // On the host. A dynamic axis is live up to half its bound. Zero: they differ.
  size_t bytes;
  int64_t *live;   // The views' dims.
  uint8_t *source; // Pageable, with the leaves back to back, as is the destination.
  uint8_t *destination;
  ferry_view *source_views;
  ferry_view *destination_views;
} cargo;

// One leaf is an array, and more are a tuple. The buffer starts out holding the source.
cargo *cargo_create(rig *on, size_t leaves, label leaf_shape);

// An array of bytes, and a tuple of such.
cargo *cargo_create_array(rig *on, size_t bytes);
cargo *cargo_create_tuple(rig *on, const size_t *leaf_bytes, size_t leaves);

void cargo_destroy(cargo *self);

// "4 KiB", "32 leaves of 64 B" or "7 mixed leaves in 1 MiB".
label cargo_label(const cargo *self);

// Subjects' `run` functions: ferry's blocking transfers.
void cargo_upload(void *context);
void cargo_download(void *context);

// The raw driver's copy of each leaf, and one wait.
void cargo_copy_leaves(const cargo *self, raw_direction direction, const ferry_view *views);

// That the source's bytes have arrived, unchanged, on the device or in the destination.
outcome cargo_on_device(cargo *self);
outcome cargo_on_host(cargo *self);

void fill_with_noise(void *data, size_t bytes);

#endif
