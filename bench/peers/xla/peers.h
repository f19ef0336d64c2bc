// XLA's own code for the jobs that ferry does, behind a C interface for the benchmark to dlopen.
// The library is libferry_xla_peers.so, and is built when FERRY_XLA_PREFIX holds today's XLA.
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

// What moves a value to and from the host platform.
typedef enum xla_peer_route {
  XLA_PEER_MANAGER,         // XLA's transfer manager. The shape must be static.
  XLA_PEER_CLIENT,          // PjRtStreamExecutorClient. The shape must be an array's.
  XLA_PEER_CLIENT_ON_FERRY, // The same client, with the adapter's classes.
} xla_peer_route;

typedef struct xla_peers {
  const char *(*tensorflow_version)(void);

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
  // low bits, as with FERRY_SUBBYTE_LSB, and unpacking extends no sign.
  void (*pack)(int bits, const void *elements, size_t count, void *packed);
  void (*unpack)(int bits, const void *packed, size_t count, void *elements);

  // Creating parses a device shape, and makes a buffer of it and two zeroed, row-major literals:
  // the source of uploads and the destination of downloads. A dynamic array is full.
  const char *(*transfer_create)(xla_peer_route route, const char *shape,
                                 xla_peer_transfer **out_transfer);
  // A leaf of each literal, in the order of the shape's text. Fill the one; check the other.
  void *(*transfer_source)(xla_peer_transfer *transfer, size_t leaf, size_t *out_bytes);
  void *(*transfer_destination)(xla_peer_transfer *transfer, size_t leaf, size_t *out_bytes);
  // Both block until the copy is done. A client makes a new buffer for each upload.
  const char *(*transfer_upload)(xla_peer_transfer *transfer);
  const char *(*transfer_download)(xla_peer_transfer *transfer);
  // The live elements of a client's buffer, from its stored sizes.
  const char *(*transfer_count_elements)(xla_peer_transfer *transfer, int64_t *out_count);
  void (*transfer_destroy)(xla_peer_transfer *transfer);
} xla_peers;

#ifdef __cplusplus
}
#endif

#endif
