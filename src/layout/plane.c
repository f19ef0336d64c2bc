#include "layout/plane.h"

#include <string.h>

#include "base/numbers.h"

enum {
  BLOCK = 32
};

void fy_plane_copy(fy_plane plane) {
  for (size_t top = 0; top < plane.outer.size; top += BLOCK) {
    for (size_t left = 0; left < plane.inner.size; left += BLOCK) {
      for (size_t row = top; row < fy_min(top + BLOCK, plane.outer.size); row++) {
        uint8_t *to = plane.to + (ptrdiff_t)row * plane.outer.to_stride;
        const uint8_t *from = plane.from + (ptrdiff_t)row * plane.outer.from_stride;
        for (size_t i = left; i < fy_min(left + BLOCK, plane.inner.size); i++) {
          memcpy(to + (ptrdiff_t)i * plane.inner.to_stride,
                 from + (ptrdiff_t)i * plane.inner.from_stride, plane.cell_bytes);
        }
      }
    }
  }
}
