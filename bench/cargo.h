// A tree of equal leaves to move: a device buffer, a source and a destination on the host.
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
  size_t leaf_bytes; // On the host. A dynamic axis is live up to half its bound.
  size_t bytes;
  int64_t live[FERRY_MAX_RANK];
  uint8_t *source; // Pageable, with the leaves back to back, as is the destination.
  uint8_t *destination;
  ferry_view *source_views;
  ferry_view *destination_views;
} cargo;

// One leaf is an array, and more are a tuple. The buffer starts out holding the source.
cargo *cargo_create(rig *on, size_t leaves, label leaf_shape);
void cargo_destroy(cargo *self);

// "4 KiB", or "32 leaves of 64 B".
label cargo_label(const cargo *self);

// Subjects' `run` functions: ferry's blocking transfers.
void cargo_upload(void *context);
void cargo_download(void *context);

// That the source's bytes have arrived, unchanged, on the device or in the destination.
outcome cargo_on_device(cargo *self);
outcome cargo_on_host(cargo *self);

void fill_with_noise(void *data, size_t bytes);

#endif
