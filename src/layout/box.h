// Cuts a box into planes, and converts each.
#ifndef FY_LAYOUT_BOX_H
#define FY_LAYOUT_BOX_H

#include "layout/geometry.h"

// Modifies `box` as it works.
void fy_box_convert(const fy_conversion *conversion, fy_box *box);

#endif
