#include "layout/reference.h"

#include "base/numbers.h"
#include "layout/guarded.h"

typedef struct footprint {
  size_t live_elements;
  size_t image_bytes;
  size_t host_bytes;
  size_t host_origin; // Of the first element, since strides may be negative.
  bool repeats;       // Several elements share an address, so scatter has no one answer.
} footprint;

static footprint measure(const fy_layout_spec *spec) {
  footprint found = {.live_elements = 1, .host_bytes = ((size_t)spec->element_bits + 7) / 8};
  size_t bits = (size_t)spec->element_bits;
  for (int32_t i = 0; i < spec->rank; i++) {
    int64_t dim = spec->minor_to_major[i];
    int64_t stride = spec->host_byte_strides[dim];
    size_t reach = spec->dims[dim] > 0 ? (size_t)((spec->dims[dim] - 1) * labs(stride)) : 0;
    found.live_elements *= (size_t)spec->dims[dim];
    found.host_bytes += reach;
    found.host_origin += stride < 0 ? reach : 0;
    found.repeats |= stride == 0 && spec->dims[dim] > 1;
    bits *= (size_t)(i == spec->rank - 1 ? spec->dims : spec->extents)[dim];
  }
  found.image_bytes = found.live_elements > 0 ? (bits + 7) / 8 : 0;
  return found;
}

UNWATCHED_BY_TSAN static void move_element(const fy_layout_spec *spec, bool to_image,
                                           uint8_t *element, uint8_t *image, size_t position) {
  size_t bits = (size_t)spec->element_bits;
  uint8_t *byte = image + position * bits / 8;
  if (bits >= 8) {
    memcpy(to_image ? byte : element, to_image ? element : byte, bits / 8);
    return;
  }
  size_t low = position * bits % 8;
  size_t shift = spec->msb_first ? 8 - bits - low : low;
  if (to_image) {
    *byte |= (uint8_t)(*element % (1 << bits) << shift);
  } else {
    *element = (uint8_t)((*byte >> shift) % (1 << bits));
  }
}

UNWATCHED_BY_TSAN static void move_elements(const fy_layout_spec *spec, bool to_image,
                                            uint8_t *host, uint8_t *image, int32_t level,
                                            int64_t position) {
  if (level < 0) {
    move_element(spec, to_image, host, image, (size_t)position);
    return;
  }
  int64_t dim = spec->minor_to_major[level];
  for (int64_t i = 0; i < spec->dims[dim]; i++) {
    move_elements(spec, to_image, host + i * spec->host_byte_strides[dim], image, level - 1,
                  position * spec->extents[dim] + i);
  }
}

// Each stretch goes through a buffer of its own, so that straying into a neighbour shows.
static bool convert_stretch(const fy_layout *layout, bool to_image, uint8_t *host,
                            const uint8_t *image, size_t offset, size_t bytes, uint64_t *seed) {
  guarded stretch = guarded_create(seed, bytes);
  memcpy(stretch.expected, image + offset, bytes);
  if (to_image) {
    fy_layout_gather(layout, host, offset, bytes, stretch.actual);
  } else {
    memcpy(stretch.actual, image + offset, bytes);
    fy_layout_scatter(layout, host, offset, bytes, stretch.actual);
  }
  return guarded_finish(stretch);
}

static bool agrees(const fy_layout_spec *spec, bool to_image, bool whole, uint64_t *seed) {
  footprint sizes = measure(spec);
  fy_layout layout;
  fy_layout_init(&layout, spec);
  if (layout.image_bytes != sizes.image_bytes) {
    return false;
  }
  if (random_below(seed, 2)) {
    layout.whole_bytes = SIZE_MAX; // So that small arrays bypass the cache too.
  }
  guarded host = guarded_create(seed, sizes.host_bytes);
  guarded image = guarded_create(seed, sizes.image_bytes);
  if (to_image) {
    memset(image.expected, 0, sizes.image_bytes);
  }
  move_elements(spec, to_image, host.expected + sizes.host_origin, image.expected, spec->rank - 1,
                0);
  memcpy(image.actual, image.expected, sizes.image_bytes);

  bool matches = true;
  for (size_t offset = 0, bytes; offset < sizes.image_bytes; offset += bytes) {
    bytes = whole ? sizes.image_bytes : 1 + random_below(seed, sizes.image_bytes / 2 + 1);
    bytes = fy_min(fy_align_up(bytes, FY_LAYOUT_GRANULE), sizes.image_bytes - offset);
    matches &= convert_stretch(&layout, to_image, host.actual + sizes.host_origin, image.actual,
                               offset, bytes, seed);
  }
  matches &= guarded_finish(image);
  matches &= guarded_finish(host);
  return matches;
}

bool agrees_with_reference(const fy_layout_spec *spec, uint64_t *seed) {
  return agrees(spec, true, true, seed) && agrees(spec, true, false, seed) &&
         (measure(spec).repeats ||
          (agrees(spec, false, true, seed) && agrees(spec, false, false, seed)));
}
