// Cuts a box into planes.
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

// The axis with the shortest steps on the host, not counting those that stand still.
static int32_t host_minor_axis(const fy_box *box) {
  int32_t best = 0;
  for (int32_t i = 1; i < box->rank; i++) {
    ptrdiff_t step = labs(box->axes[i].host_stride);
    ptrdiff_t best_step = labs(box->axes[best].host_stride);
    if (box->axes[i].size > 1 && step != 0 && (step < best_step || best_step == 0)) {
      best = i;
    }
  }
  return best;
}

// Steps the box's origin to its next index, like an odometer. False after the last.
static bool step(fy_box *box, size_t *indices) {
  for (int32_t i = 0; i < box->rank; i++) {
    const fy_box_axis *axis = &box->axes[i];
    bool wraps = ++indices[i] == axis->size;
    ptrdiff_t steps = wraps ? 1 - (ptrdiff_t)axis->size : 1;
    box->host += steps * axis->host_stride;
    box->image_offset += steps * axis->image_stride;
    if (!wraps) {
      return true;
    }
    indices[i] = 0;
  }
  return false;
}

static fy_plane_axis directed(const fy_conversion *conversion, fy_box_axis axis) {
  return conversion->to_image ? (fy_plane_axis){axis.size, axis.image_stride, axis.host_stride}
                              : (fy_plane_axis){axis.size, axis.host_stride, axis.image_stride};
}

void fy_box_convert(const fy_conversion *conversion, fy_box *box) {
  bool is_packed = conversion->layout->element_bits < 8;
  size_t cell_bytes = fy_host_element_bytes(conversion->layout->element_bits);
  if (!is_packed && box->axes[0].host_stride == box->axes[0].image_stride) {
    cell_bytes *= take_axis(box, 0).size;
  }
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
      fy_plane_copy((fy_plane){.to = conversion->to_image ? image : box->host,
                               .from = conversion->to_image ? box->host : image,
                               .cell_bytes = cell_bytes,
                               .inner = directed(conversion, along),
                               .outer = directed(conversion, across)});
    }
  } while (step(box, indices));
}
