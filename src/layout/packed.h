// Converts planes of sub-byte elements, whose rows may start and stop in the middle of a byte.
#ifndef FY_LAYOUT_PACKED_H
#define FY_LAYOUT_PACKED_H

#include "layout/geometry.h"

// `along` is the image's most minor axis. Gathering leaves the stretch's other bits as they are.
void fy_packed_convert(const fy_conversion *conversion, uint8_t *host, ptrdiff_t image_offset,
                       fy_box_axis along, fy_box_axis across);

#endif
