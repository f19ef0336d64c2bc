#include "layout/box.h"

#include <stdlib.h>

#include "layout/packed.h"
#include "layout/plane.h"

static fy_box_axis take_axis(fy_box *box, int32_t index) {
  if (index >= box->rank) {
    return (fy_box_axis){.size = 1};
  }
  fy_box_axis taken = box->axes[index];
  box->rank--;
  for (int32_t i = index; i < box->rank; i++) {
    box->axes[i] = box->axes[i + 1];
  }
  return taken;
}

// The axis with the shortest steps on the host, not counting axes with a zero stride.
static int32_t host_minor_axis(const fy_box *box) {
  int32_t best = 0;
  for (int32_t i = 1; i < box->rank; i++) {
    ptrdiff_t step = labs(box->axes[i].host_stride);
    ptrdiff_t best_step = labs(box->axes[best].host_stride);
    if (step != 0 && (step < best_step || best_step == 0)) {
      best = i;
    }
  }
  return best;
}

static void move_origin(fy_box *box, const fy_box_axis *axis, ptrdiff_t steps) {
  box->host += steps * axis->host_stride;
  box->image_offset += steps * axis->image_stride;
}

// Steps the box's origin to its next index, like an odometer. False after the last.
static bool step(fy_box *box, size_t *indices) {
  for (int32_t i = 0; i < box->rank; i++) {
    const fy_box_axis *axis = &box->axes[i];
    bool wraps = ++indices[i] == axis->size;
    move_origin(box, axis, wraps ? 1 - (ptrdiff_t)axis->size : 1);
    if (!wraps) {
      return true;
    }
    indices[i] = 0;
  }
  return false;
}

// Drops axes of size one, except axis 0: packing relies on it being the image's most minor.
static void drop_single_indices(fy_box *box) {
  int32_t kept = 1;
  for (int32_t i = 1; i < box->rank; i++) {
    if (box->axes[i].size > 1) {
      box->axes[kept++] = box->axes[i];
    }
  }
  box->rank = kept;
}

// Picks the axis to split among threads. The best leaves the planes whole. The next best is the one
// along which a transposition writes, since its tiles cut that axis anyway. Otherwise, the longest.
static fy_box_axis *axis_to_slice(const fy_conversion *conversion, fy_box *box) {
  int32_t host_minor = host_minor_axis(box);
  fy_box_axis *longest = &box->axes[0];
  for (int32_t i = box->rank - 1; i > 0; i--) {
    if (i != host_minor && box->axes[i].size >= conversion->parts) {
      return &box->axes[i];
    }
    longest = box->axes[i].size > longest->size ? &box->axes[i] : longest;
  }
  fy_box_axis *written = &box->axes[conversion->to_image ? 0 : host_minor];
  return written->size / conversion->parts >= FY_MIN_ALIGNED_SHARE ? written : longest;
}

// Shrinks the box to this thread's slice. False if that is empty.
static bool keep_own_slice(const fy_conversion *conversion, fy_box *box) {
  fy_box_axis *axis = axis_to_slice(conversion, box);
  fy_index_range own = fy_share(axis->size, conversion->part, conversion->parts);
  if (own.count == 0) {
    return false;
  }
  move_origin(box, axis, (ptrdiff_t)own.first);
  axis->size = own.count;
  return true;
}

// A minor axis that is contiguous on both sides becomes part of the cell, the unit that is copied.
static size_t take_cell(fy_box *box, size_t element_bytes) {
  const fy_box_axis *minor = &box->axes[0];
  bool is_run = minor->size == 1 || minor->host_stride == (ptrdiff_t)element_bytes;
  return is_run ? take_axis(box, 0).size * element_bytes : element_bytes;
}

void fy_box_convert(const fy_conversion *conversion, fy_box *box) {
  drop_single_indices(box);
  if (conversion->parts > 1 && !keep_own_slice(conversion, box)) {
    return;
  }
  bool is_packed = conversion->layout->element_bits < 8;
  size_t cell_bytes = is_packed ? 1 : take_cell(box, (size_t)conversion->layout->element_bits / 8);
  fy_box_axis along = take_axis(box, 0);
  fy_box_axis across = take_axis(box, host_minor_axis(box));

  size_t indices[FERRY_MAX_RANK];
  for (int32_t i = 0; i < box->rank; i++) {
    indices[i] = 0;
  }
  do {
    if (is_packed) {
      fy_packed_convert(conversion, box->host, box->image_offset, along, across);
    } else {
      uint8_t *image = conversion->stretch + box->image_offset;
      fy_plane_copy(fy_directed_plane(conversion, box->host, image, cell_bytes, along, across),
                    conversion->streams);
    }
  } while (step(box, indices));
}
