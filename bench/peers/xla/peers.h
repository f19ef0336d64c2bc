// XLA's own code for the jobs that ferry does, behind a C interface for the benchmark to dlopen.
// The library is libferry_xla_peers.so, and is built when FERRY_XLA_PREFIX is set.
//
// A call that can fail returns a message, which lasts until the thread's next call, or null.
#ifndef FERRY_BENCH_XLA_PEERS_H
#define FERRY_BENCH_XLA_PEERS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// The library's one export, a `const xla_peers`.
#define XLA_PEERS_SYMBOL "xla_peers_exported"

typedef struct xla_peer_transpose xla_peer_transpose;
typedef struct xla_peer_transfer xla_peer_transfer;

typedef struct xla_peers {
  const char *version; // Such as "TensorFlow 2.19.1".

  // xla::TransposePlan. Input and output are dense, row-major, and neither scalar nor empty. `dims`
  // are the input's, and the output's axis i is the input's axis permutation[i]. `threads` counts
  // the caller's; the others start here and are kept, and each takes an equal share however small
  // the array is.
  const char *(*transpose_create)(size_t element_bytes, size_t rank, const int64_t *dims,
                                  const int64_t *permutation, int threads,
                                  xla_peer_transpose **out_plan);
  void (*transpose_execute)(xla_peer_transpose *plan, const void *input, void *output);
  void (*transpose_destroy)(xla_peer_transpose *plan);

  // xla::PackIntN and xla::UnpackIntN, for `bits` of 2 or 4. The first element of a byte is in its
  // high bits, as with FERRY_SUBBYTE_MSB, and unpacking extends no sign.
  void (*pack)(int bits, const void *elements, size_t count, void *packed);
  void (*unpack)(int bits, const void *packed, size_t count, void *elements);

  // XLA's transfer manager for the host platform. Creating parses a static shape and makes a
  // stream, a device buffer and two zeroed literals: the source of uploads and the destination of
  // downloads.
  const char *(*transfer_create)(const char *shape, xla_peer_transfer **out_transfer);
  // A leaf of each literal, in the order of the shape's text. Fill the one; check the other.
  void *(*transfer_source)(xla_peer_transfer *transfer, size_t leaf, size_t *out_bytes);
  void *(*transfer_destination)(xla_peer_transfer *transfer, size_t leaf, size_t *out_bytes);
  // TransferLiteralToDevice and TransferLiteralFromDevice. Both block until the copy is done.
  const char *(*transfer_upload)(xla_peer_transfer *transfer);
  const char *(*transfer_download)(xla_peer_transfer *transfer);
  void (*transfer_destroy)(xla_peer_transfer *transfer);
} xla_peers;

#ifdef __cplusplus
}
#endif

#endif
