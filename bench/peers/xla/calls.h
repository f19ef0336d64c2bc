// The functions of the table in peers.h, which says what they do.
#ifndef FERRY_BENCH_XLA_PEERS_CALLS_H
#define FERRY_BENCH_XLA_PEERS_CALLS_H

#include "absl/status/status.h"
#include "peers.h"

namespace ferry::peers {

// Returns null for success. The text lasts until the thread's next call.
const char *MessageOf(const absl::Status &status);

const char *CreateTranspose(size_t element_bytes, size_t rank, const int64_t *dims,
                            const int64_t *permutation, int threads, xla_peer_transpose **out_plan);
void ExecuteTranspose(xla_peer_transpose *transpose, const void *input, void *output);
void DestroyTranspose(xla_peer_transpose *transpose);

void Pack(int bits, const void *elements, size_t count, void *packed);
void Unpack(int bits, const void *packed, size_t count, void *elements);

const char *CreateTransfer(xla_peer_route route, const char *shape,
                           xla_peer_transfer **out_transfer);
void *Source(xla_peer_transfer *transfer, size_t leaf, size_t *out_bytes);
void *Destination(xla_peer_transfer *transfer, size_t leaf, size_t *out_bytes);
const char *Upload(xla_peer_transfer *transfer);
const char *Download(xla_peer_transfer *transfer);
const char *CountElements(xla_peer_transfer *transfer, int64_t *out_count);
void DestroyTransfer(xla_peer_transfer *transfer);

} // namespace ferry::peers

#endif
