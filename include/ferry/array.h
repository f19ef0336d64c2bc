// Where an array's bytes are, on each side of a transfer. A tree is a list of these, one for each
// leaf of its shape. They are passed in arrays, so neither will ever grow.
#ifndef FERRY_ARRAY_H
#define FERRY_ARRAY_H

#include <stddef.h>
#include <stdint.h>

#include "ferry/shape.h"

#ifdef __cplusplus
extern "C" {
#endif

// An array in host memory, at any alignment. A sub-byte element is the low bits of a byte, and a
// download zeroes the others, for a signed type too. A token is a view with FERRY_TYPE_TOKEN
// and nothing else.
typedef struct ferry_view {
  void *data;   // The element at index zero. May be null when there are no elements.
  int32_t type; // A ferry_type.
  int32_t rank;
  const int64_t *dims;
  const int64_t *byte_strides; // Negative and zero strides are fine. Null: dense and row-major.
} ferry_view;

// An array in device memory. A dynamic array takes one of two forms:
//   compacted, as in XLA's own buffers: the live elements are dense at the front, and one int32 per
//     dimension follows the space for the bounds;
//   padded, as in a JAX program: the elements are strided by the bounds, and the sizes lie apart.
typedef struct ferry_region {
  void *data;
  size_t size_bytes;
  void *padded_sizes; // The device address of a padded array's int32 sizes. Null: compacted.
} ferry_region;

// A static array has no sizes, so its `padded_sizes` may be this mark instead. It says that the
// marked leaves of a tree are a bundle: they lie in one allocation, and ferry may read and
// overwrite the bytes between them. Feeds and host callbacks move neighbours in a bundle as one
// copy, if they are spaced as docs/custom-calls.md describes.
#define FERRY_BUNDLED ((void *)1)

#ifdef __cplusplus
}
#endif

#endif
