#include "callback/slot.h"

#include <stdlib.h>
#include <string.h>

// A plan for copying a value into a view, and the value that it was made for.
typedef struct fy_slot_conversion {
  fy_layout layout;
  bool is_padded;
  bool has_strides;
  int64_t numbers[]; // The dims, then the strides.
} fy_slot_conversion;

void fy_slot_resize(fy_slot *slot, const int64_t *live) {
  for (int32_t axis = 0; axis < slot->leaf->rank; axis++) {
    slot->live[axis] = live[axis];
  }
  slot->view->byte_strides =
      slot->stays_packed
          ? NULL
          : fy_leaf_image_strides(slot->leaf, slot->live, slot->is_padded, slot->strides);
}

static bool serves(const fy_slot_conversion *conversion, const fy_slot *slot,
                   const ferry_view *value) {
  size_t bytes = (size_t)value->rank * sizeof(int64_t);
  return conversion->is_padded == slot->is_padded &&
         conversion->has_strides == (value->byte_strides != NULL) &&
         memcmp(conversion->numbers, value->dims, bytes) == 0 &&
         (!conversion->has_strides ||
          memcmp(conversion->numbers + value->rank, value->byte_strides, bytes) == 0);
}

// Null when memory runs out. The value's rank is not zero.
static fy_layout *plan_conversion(fy_slot *slot, const ferry_view *value) {
  size_t bytes = (size_t)value->rank * sizeof(int64_t);
  fy_slot_conversion *conversion = slot->conversion;
  if (conversion != NULL && serves(conversion, slot, value)) {
    return &conversion->layout;
  }
  if (conversion == NULL && (conversion = malloc(sizeof *conversion + 2 * bytes)) == NULL) {
    return NULL;
  }
  slot->conversion = conversion;
  conversion->is_padded = slot->is_padded;
  conversion->has_strides = value->byte_strides != NULL;
  memcpy(conversion->numbers, value->dims, bytes);
  if (conversion->has_strides) {
    memcpy(conversion->numbers + value->rank, value->byte_strides, bytes);
  }
  fy_layout_spec spec =
      fy_leaf_spec(slot->leaf, value->dims, slot->is_padded, value->byte_strides, false);
  spec.element_bits = 8 * slot->leaf->host_element_bytes;
  fy_layout_init(&conversion->layout, &spec);
  return &conversion->layout;
}

// Whether a non-empty value may overlap the first `bytes` of the slot's view.
static bool overlaps(const fy_slot *slot, size_t bytes, const ferry_view *value) {
  uintptr_t first = (uintptr_t)value->data;
  uintptr_t last = first + (uintptr_t)slot->leaf->host_element_bytes - 1;
  for (int32_t axis = value->rank - 1; axis >= 0; axis--) {
    int64_t stride = value->byte_strides ? value->byte_strides[axis] : (int64_t)(last - first + 1);
    int64_t reach = stride * (value->dims[axis] - 1);
    *(reach < 0 ? &first : &last) += (uintptr_t)reach;
  }
  uintptr_t start = (uintptr_t)slot->view->data;
  return first < start + bytes && start <= last;
}

static void move_bytes(const fy_slot *slot, size_t bytes, const ferry_view *value,
                       size_t all_bytes) {
  if (bytes == 0 || value->data == slot->view->data) {
    return;
  }
  if (overlaps(slot, bytes, value)) {
    memmove(slot->view->data, value->data, bytes);
  } else {
    fy_copy_part(slot->view->data, value->data, bytes, fy_max(bytes, all_bytes));
  }
}

static ferry_error *convert(fy_slot *slot, const ferry_view *value, size_t all_bytes) {
  fy_layout *layout = plan_conversion(slot, value);
  if (layout == NULL) {
    return fy_out_of_memory();
  }
  size_t bytes = layout->image_bytes;
  layout->whole_bytes = fy_max(bytes, all_bytes);
  if (layout->is_memcpy) {
    move_bytes(slot, bytes, value, all_bytes);
    return NULL;
  }
  if (!overlaps(slot, bytes, value)) {
    fy_layout_gather(layout, value->data, 0, bytes, slot->view->data);
    return NULL;
  }
  void *image = malloc(bytes);
  if (image == NULL) {
    return fy_out_of_memory();
  }
  fy_layout_gather(layout, value->data, 0, bytes, image);
  fy_copy_bytes(slot->view->data, image, bytes);
  free(image);
  return NULL;
}

ferry_error *fy_slot_assign(fy_slot *slot, const ferry_view *value, size_t all_bytes) {
  const ferry_shape *leaf = slot->leaf;
  if (leaf->rank == 0 || (leaf->is_plain && value->byte_strides == NULL)) {
    move_bytes(slot, leaf->element_count * (size_t)leaf->host_element_bytes, value, all_bytes);
    return NULL;
  }
  FY_TRY(convert(slot, value, all_bytes));
  fy_slot_resize(slot, value->dims);
  return NULL;
}

// Levels count axes from the most minor. The axes below `lowest` have no padding.
static void zero_gaps_within(const fy_slot *slot, char *start, int32_t level, int32_t lowest) {
  int64_t axis = slot->leaf->minor_to_major[level];
  size_t stride = (size_t)slot->strides[axis];
  size_t live = (size_t)slot->live[axis];
  for (size_t index = 0; level > lowest && index < live; index++) {
    zero_gaps_within(slot, start + index * stride, level - 1, lowest);
  }
  if (level < slot->leaf->rank - 1) {
    memset(start + live * stride, 0, ((size_t)slot->leaf->dims[axis] - live) * stride);
  }
}

void fy_slot_zero_gaps(const fy_slot *slot) {
  const ferry_shape *leaf = slot->leaf;
  if (!slot->is_padded || fy_slot_image_bytes(slot) == 0) {
    return;
  }
  for (int32_t level = 0; level < leaf->rank - 1; level++) {
    int64_t axis = leaf->minor_to_major[level];
    if (slot->live[axis] < leaf->dims[axis]) {
      zero_gaps_within(slot, slot->view->data, leaf->rank - 1, level);
      return;
    }
  }
}

// Both sides have the same geometry, so the leaf is packed as one run of elements, gaps included.
static void plan_packing(const fy_slot *slot, bool msb_first, fy_layout *out_layout) {
  int64_t elements = (int64_t)fy_leaf_image_elements(slot->leaf, slot->live, slot->is_padded);
  fy_layout_init(out_layout, &(fy_layout_spec){.rank = 1,
                                               .element_bits = slot->leaf->type_bits,
                                               .msb_first = msb_first,
                                               .dims = &elements,
                                               .minor_to_major = &(int64_t){0}});
}

void fy_slot_unpack(const fy_slot *slot, bool msb_first) {
  fy_layout layout;
  plan_packing(slot, msb_first, &layout);
  if (layout.image_bytes > 0) {
    fy_layout_scatter(&layout, slot->view->data, 0, layout.image_bytes, slot->packed);
  }
}

void fy_slot_pack(const fy_slot *slot, bool msb_first) {
  fy_layout layout;
  plan_packing(slot, msb_first, &layout);
  if (layout.image_bytes > 0) {
    fy_layout_gather(&layout, slot->view->data, 0, layout.image_bytes, slot->packed);
  }
}
