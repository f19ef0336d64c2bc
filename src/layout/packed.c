#include "layout/packed.h"

void fy_packed_convert(const fy_conversion *conversion, uint8_t *host, ptrdiff_t image_offset,
                       fy_box_axis along, fy_box_axis across) {
  unsigned bits = (unsigned)conversion->layout->element_bits;
  unsigned mask = (1U << bits) - 1;
  for (ptrdiff_t row = 0; row < (ptrdiff_t)across.size; row++) {
    for (ptrdiff_t i = 0; i < (ptrdiff_t)along.size; i++) {
      uint8_t *element = host + row * across.host_stride + i * along.host_stride;
      size_t bit = (size_t)(image_offset + row * across.image_stride + i) * bits;
      size_t shift = conversion->layout->msb_first ? 8 - bits - bit % 8 : bit % 8;
      if (conversion->to_image) {
        conversion->stretch[bit / 8] |= (uint8_t)((*element & mask) << shift);
      } else {
        *element = (uint8_t)((conversion->stretch[bit / 8] >> shift) & mask);
      }
    }
  }
}
