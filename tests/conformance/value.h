// Host values for a shape, and a naive account of their bytes on a device. Nothing here shares code
// with ferry: it goes one element at a time.
#ifndef FERRY_TESTS_CONFORMANCE_VALUE_H
#define FERRY_TESTS_CONFORMANCE_VALUE_H

#include <stdbool.h>

#include "ferry/array.h"
#include "support/random.h"

// What fills host memory that no transfer should write to.
#define UNTOUCHED 0xEE

typedef enum arrangement {
  DENSE,   // Row-major, with null strides.
  STRIDED, // Axes in a random order, some reversed, with gaps, at an odd address.
} arrangement;

typedef struct value {
  size_t count;
  ferry_view *views;
  int64_t *dims; // Of every leaf, in order.
  int64_t *strides;
  uint8_t **memory; // Each leaf's allocation, and its size.
  size_t *memory_bytes;
} value;

// Memory that is all UNTOUCHED. `dims` lists every leaf's; null means the shape's own.
value value_blank(const ferry_shape *shape, const int64_t *dims, arrangement how,
                  random_source *random);

// The same with random elements.
value value_random(const ferry_shape *shape, const int64_t *dims, arrangement how,
                   random_source *random);

void value_free(value *self);

// Whether `actual` holds the elements of `expected` from index zero. A view with null strides is
// dense over the expected dims, as after a download.
bool value_matches(const value *expected, const ferry_view *actual);

// Overwrites the elements that `like` has, then tells whether all the memory is UNTOUCHED.
bool value_has_only(value *self, const value *like);

bool value_is_untouched(const value *self);

// Writes a leaf's elements as a device holds them, over zeros. Returns how far they reach.
size_t reference_image(const ferry_shape *leaf, const ferry_view *view, bool padded, bool msb_first,
                       uint8_t *image);

#endif
