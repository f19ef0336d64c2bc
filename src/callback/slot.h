// A slot is one operand or result of a call: its image, and the view that the function gets of it.
//
// A view always has its image's geometry: the same order of axes, strided by the live sizes or, if
// it is padded, by the bounds. So a function works on the image itself. The exception is a host
// callback's sub-byte leaf, which gets a copy of the same geometry at a byte an element.
#ifndef FY_CALLBACK_SLOT_H
#define FY_CALLBACK_SLOT_H

#include "value/leaf.h"

typedef struct fy_slot {
  const ferry_shape *leaf;
  ferry_view *view;
  int64_t *live; // What the view's dims and strides point to.
  int64_t *strides;
  bool stays_packed; // A kernel works on sub-byte elements as the device holds them.

  // For the current call.
  bool is_padded;
  char *sizes;           // Where a dynamic leaf's sizes are stored.
  struct fy_slot *alias; // The operand that a result shares its memory with, or null.
  char *packed;          // The image, while the view points at an unpacked copy.

  struct fy_slot_conversion *conversion; // Cached by fy_slot_assign, or null.
} fy_slot;

// Sets the live sizes and the view's strides. `live` must be checked, and may be `slot->live`.
void fy_slot_resize(fy_slot *slot, const int64_t *live);

static inline size_t fy_slot_image_bytes(const fy_slot *slot) {
  return fy_leaf_image_bytes(slot->leaf, slot->live, slot->is_padded);
}

// The bytes of padding that follow a padded leaf's image.
static inline size_t fy_slot_tail_bytes(const fy_slot *slot) {
  return slot->is_padded ? slot->leaf->packed_bytes - fy_slot_image_bytes(slot) : 0;
}

// The rest need a view that the CPU can address.

// Resizes the slot to a checked value and copies that in. After a failure it is unchanged.
// `all_bytes` is the size of all the results that are copied with it, or zero if that is unknown.
FERRY_CHECKED ferry_error *fy_slot_assign(fy_slot *slot, const ferry_view *value, size_t all_bytes);

// Zeroes the padding that lies between live elements.
void fy_slot_zero_gaps(const fy_slot *slot);

// Convert from `packed` to the view, and back.
void fy_slot_unpack(const fy_slot *slot, bool msb_first);
void fy_slot_pack(const fy_slot *slot, bool msb_first);

#endif
