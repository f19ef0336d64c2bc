// Reduces a spec to the fewest axes that describe the same conversion.
#include "layout/geometry.h"

typedef struct fy_layout_axis axis;

static bool has_no_element(const fy_layout_spec *spec) {
  for (int32_t i = 0; i < spec->rank; i++) {
    if (spec->dims[i] == 0) {
      return true;
    }
  }
  return false;
}

static void fill_row_major(const fy_layout_spec *spec, int64_t *strides) {
  int64_t stride = (int64_t)fy_host_element_bytes(spec->element_bits);
  for (int32_t i = spec->rank - 1; i >= 0; i--) {
    strides[i] = stride;
    stride *= spec->dims[i];
  }
}

// Whether a step along `outer` is, on both sides, one more step along `inner`.
static bool continues(const axis *inner, const axis *outer) {
  size_t span = inner->size * (size_t)inner->host_stride;
  return inner->size == inner->extent && (outer->size == 1 || span == (size_t)outer->host_stride);
}

static void append_axis(fy_layout *layout, axis outer) {
  axis *inner = &layout->axes[layout->rank - 1];
  if (outer.extent == 1) {
    return;
  }
  if (continues(inner, &outer)) {
    inner->size *= outer.size;
    inner->extent *= outer.extent;
    return;
  }
  outer.image_stride = inner->image_stride * inner->extent;
  layout->axes[inner->extent == 1 ? 0 : layout->rank++] = outer;
}

static void append_axes(fy_layout *layout, const fy_layout_spec *spec) {
  int64_t row_major[FERRY_MAX_RANK];
  const int64_t *strides = spec->host_byte_strides;
  if (strides == NULL) {
    fill_row_major(spec, row_major);
    strides = row_major;
  }
  for (int32_t i = 0; i < spec->rank; i++) {
    int64_t dim = spec->minor_to_major[i];
    bool is_padded = spec->extents != NULL && i < spec->rank - 1;
    append_axis(layout, (axis){.size = (size_t)spec->dims[dim],
                               .extent = (size_t)(is_padded ? spec->extents : spec->dims)[dim],
                               .host_stride = spec->dims[dim] > 1 ? strides[dim] : 0});
  }
}

void fy_layout_init(fy_layout *layout, const fy_layout_spec *spec) {
  int32_t bits = spec->element_bits;
  ptrdiff_t element_bytes = (ptrdiff_t)fy_host_element_bytes(bits);
  axis *first = &layout->axes[0];
  *first = (axis){.size = 1, .extent = 1, .image_stride = 1, .host_stride = element_bytes};
  layout->rank = 1;
  layout->element_bits = bits;
  layout->msb_first = spec->msb_first;
  if (has_no_element(spec)) {
    layout->image_bytes = 0;
    layout->whole_bytes = 0;
    layout->is_memcpy = true;
    return;
  }

  append_axes(layout, spec);
  size_t elements = fy_image_elements(layout);
  layout->image_bytes =
      bits < 8 ? (elements - 1) / (size_t)(8 / bits) + 1 : elements * (size_t)element_bytes;
  layout->whole_bytes = fy_host_bytes_for(bits, layout->image_bytes);
  layout->is_memcpy = bits >= 8 && fy_host_is_in_order(layout);
}
