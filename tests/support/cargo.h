// Numbered values of one shape. The number decides every byte and every live size.
#ifndef FERRY_TESTS_CARGO_H
#define FERRY_TESTS_CARGO_H

#include <stdbool.h>

#include "ferry/array.h"

#define CARGO_MAX_LEAVES 80
#define CARGO_MAX_RANK 2

// Only the first axis of a leaf may be dynamic.
typedef struct cargo {
  const ferry_shape *shape;
  char *memory; // cargo_bytes of it.
  size_t count;
  ferry_view views[CARGO_MAX_LEAVES];
  int64_t dims[CARGO_MAX_LEAVES * CARGO_MAX_RANK];
} cargo;

size_t cargo_bytes(const ferry_shape *shape);

void cargo_pack(cargo *self, size_t number);

// Overwrites the memory, and leaves the views with room for any value.
void cargo_wipe(cargo *self);

// `dims` holds the live sizes of all leaves. Null: the views' own are the live ones.
bool cargo_matches(const ferry_shape *shape, const ferry_view *views, const int64_t *dims,
                   size_t number);

#endif
