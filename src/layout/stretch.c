#include "layout/stretch.h"

#include <string.h>

#include "base/numbers.h"
#include "layout/box.h"

typedef struct fy_layout_axis axis;

// The start of a sub-array whose indices above `level` are fixed. It is unrelated to a pool's slab.
typedef struct slab {
  int32_t level;
  uint8_t *host;
  ptrdiff_t image_offset;
} slab;

static ptrdiff_t image_units(const fy_layout *layout, size_t elements) {
  return (ptrdiff_t)(elements * fy_host_element_bytes(layout->element_bits));
}

static slab advance(const fy_layout *layout, slab at, size_t index) {
  const axis *along = &layout->axes[at.level];
  at.host += (ptrdiff_t)index * along->host_stride;
  at.image_offset += image_units(layout, index * along->image_stride);
  return at;
}

// Adds the axes from `level` to `at.level` at their live sizes, except that the last has `count`.
static void add_live_axes(fy_box *box, const fy_layout *layout, int32_t level, slab at,
                          size_t count) {
  for (; level <= at.level; level++) {
    const axis *along = &layout->axes[level];
    box->axes[box->rank++] =
        (fy_box_axis){.size = level == at.level ? count : along->size,
                      .host_stride = along->host_stride,
                      .image_stride = image_units(layout, along->image_stride)};
  }
}

// Zeroes the elements [first, end) from the start of every slab that `level` and the axes above it
// select, by gathering one zero element with strides of zero.
static void clear(const fy_conversion *conversion, slab at, int32_t level, size_t count,
                  size_t first, size_t end) {
  static uint8_t zero[FY_LAYOUT_GRANULE];
  const fy_layout *layout = conversion->layout;
  if (!conversion->to_image || layout->element_bits < 8 || first >= end) {
    return;
  }
  fy_box box;
  box.host = zero;
  box.image_offset = at.image_offset + image_units(layout, first);
  box.rank = 1;
  box.axes[0] = (fy_box_axis){.size = end - first, .image_stride = image_units(layout, 1)};
  add_live_axes(&box, layout, level, at, count);
  for (int32_t i = 0; i < box.rank; i++) {
    box.axes[i].host_stride = 0;
  }
  fy_box_convert(conversion, &box);
}

// Not inlined, so that the box stays out of the frames of the recursion.
__attribute__((noinline)) static void convert_whole(const fy_conversion *conversion, slab at,
                                                    size_t count) {
  const fy_layout *layout = conversion->layout;
  fy_box box;
  box.host = at.host;
  box.image_offset = at.image_offset;
  box.rank = 0;
  add_live_axes(&box, layout, 0, at, count);
  fy_box_convert(conversion, &box);
  for (int32_t level = 0; level < at.level; level++) {
    const axis *along = &layout->axes[level];
    clear(conversion, at, level + 1, count, along->size * along->image_stride,
          along->extent * along->image_stride);
  }
}

// Converts the elements [first, end) of a slab: its whole indices as one box, and the partial ones
// at either end as slabs of their own.
static void convert_range(const fy_conversion *conversion, slab at, size_t first, size_t end) {
  const fy_layout *layout = conversion->layout;
  size_t step = layout->axes[at.level].image_stride;
  size_t live_end = layout->axes[at.level].size * step;
  clear(conversion, at, at.level + 1, 0, fy_max(first, live_end), end);
  end = fy_min(end, live_end);
  while (first < end) {
    slab here = advance(layout, at, first / step);
    size_t skipped = first % step;
    size_t whole = skipped == 0 ? (end - first) / step : 0;
    size_t taken = whole > 0 ? whole * step : fy_min(step - skipped, end - first);
    if (whole > 0) {
      convert_whole(conversion, here, whole);
    } else {
      here.level--;
      convert_range(conversion, here, skipped, skipped + taken);
    }
    first += taken;
  }
}

static size_t elements_before(const fy_layout *layout, size_t offset) {
  size_t bits = (size_t)layout->element_bits;
  return bits < 8 ? fy_min(offset * (8 / bits), fy_image_elements(layout)) : offset / (bits / 8);
}

// Packed padding need not be whole bytes, so it is zeroed beforehand, along with everything else.
static void clear_packed(const fy_conversion *conversion) {
  const fy_layout *layout = conversion->layout;
  conversion->stretch[conversion->bytes - 1] = 0; // It may have spare bits.
  for (int32_t i = 0; i < layout->rank; i++) {
    if (layout->axes[i].size < layout->axes[i].extent) {
      memset(conversion->stretch, 0, conversion->bytes);
      return;
    }
  }
}

void fy_stretch_convert(const fy_conversion *conversion) {
  const fy_layout *layout = conversion->layout;
  if (conversion->to_image && layout->element_bits < 8) {
    clear_packed(conversion);
  }
  size_t first = elements_before(layout, conversion->offset);
  slab all = {.level = layout->rank - 1,
              .host = conversion->host,
              .image_offset = -image_units(layout, first)};
  convert_range(conversion, all, first,
                elements_before(layout, conversion->offset + conversion->bytes));
}
