// Cuts a stretch of an image into boxes, and converts each.
#ifndef FY_LAYOUT_STRETCH_H
#define FY_LAYOUT_STRETCH_H

#include "layout/geometry.h"

void fy_stretch_convert(const fy_conversion *conversion);

#endif
