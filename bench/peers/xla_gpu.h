// The way that XLA and JAX move data on a GPU, written on the bare driver. These are the algorithms
// without the frameworks around them, so they are faster than the real thing. Each moves the
// cargo's source to its buffer, or its buffer to its destination.
#ifndef FERRY_BENCH_PEERS_XLA_GPU_H
#define FERRY_BENCH_PEERS_XLA_GPU_H

#include "cargo.h"

#define XLA_GPU_NAME "XLA's algorithm"

typedef struct xla_gpu xla_gpu;

xla_gpu *xla_gpu_create(cargo *load);
void xla_gpu_destroy(xla_gpu *self);

// Reads the sizes of leaves of rank one: a copy for each into a pinned slot, and one wait.
void xla_gpu_read_sizes(xla_gpu *self, int64_t *out_dims);

// These four are subjects' `run` functions.

// Literals pass through one pinned buffer, where the host's copy and the DMA take turns. A relayout
// makes a whole temporary first, and a dynamic result's sizes take a trip of their own.
void xla_gpu_upload(void *context);
void xla_gpu_download(void *context);

// Both ends of a feed, for one item.
void xla_gpu_infeed(void *context);
void xla_gpu_outfeed(void *context);

// JAX's Python callback, and its callback over send/recv channels, for a function that returns its
// operands. The results go to `results`, which has the cargo's shape.
void xla_gpu_call_back(xla_gpu *self, const cargo *results);
void xla_gpu_send_and_receive(xla_gpu *self, const cargo *results);

// The runtime's own part in send/recv, which is the same whoever serves the channels. An operand
// stays in pinned memory until the next one is fetched.
const void *xla_gpu_fetch_operand(xla_gpu *self, size_t leaf);
void xla_gpu_store_result(const cargo *results, size_t leaf, const void *data);

#endif
