// The way that XLA and JAX move data on a GPU, written on the bare driver. These are the algorithms
// without the frameworks around them, so they are faster than the real thing. Each moves the
// cargo's source to its buffer, or its buffer to its destination.
#ifndef FERRY_BENCH_PEERS_XLA_GPU_H
#define FERRY_BENCH_PEERS_XLA_GPU_H

#include "cargo.h"

typedef struct xla_gpu xla_gpu;

xla_gpu *xla_gpu_create(cargo *load);
void xla_gpu_destroy(xla_gpu *self);

// Reads the sizes of leaves of rank one: a copy for each into a pinned slot, and one wait.
void xla_gpu_read_sizes(xla_gpu *self, int64_t *out_dims);

// The rest are subjects' `run` functions.

// Literals pass through one pinned buffer, where the host's copy and the DMA take turns. A relayout
// makes a whole temporary first, and a dynamic result's sizes take a trip of their own.
void xla_gpu_upload(void *self);
void xla_gpu_download(void *self);

// Both ends of a feed, for one item.
void xla_gpu_infeed(void *self);
void xla_gpu_outfeed(void *self);

#endif
