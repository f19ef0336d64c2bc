// What single conversions and batches have in common: how work is cut into parts for threads.
#ifndef FY_LAYOUT_CONVERT_H
#define FY_LAYOUT_CONVERT_H

#include "layout/geometry.h"

// Both take sizes on the host. `bytes` are to be moved now, as one piece of `whole_bytes`.
size_t fy_count_parts(size_t bytes, size_t whole_bytes, bool converts);
bool fy_bypasses_cache(size_t bytes, size_t whole_bytes);

// Converts one of the conversion's parts. If it `streams`, call the kernels' `fence` afterwards.
void fy_convert_part(fy_conversion conversion, size_t part);

#endif
