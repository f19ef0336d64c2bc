#include "layout/packed.h"

#include <stdalign.h>

#include "base/numbers.h"
#include "layout/plane.h"

enum {
  TILE_BYTES = 32 * 1024,
  TILE_WIDTH = 512,
  MIN_DIRECT_ROW = 64,   // Shorter rows are better collected and packed as one.
  STREAMED_BURST = 1024, // Short, so that one burst's reads overlap the last one's writes.
  STRAND_BURST = 512,
  PREFETCH_BYTES = 1024,
};

static fy_packing packing_of(const fy_conversion *conversion) {
  return (fy_packing){(unsigned)conversion->layout->element_bits, conversion->layout->msb_first};
}

// Converts one element at a time, for those that share their byte with another row.
static void convert_singly(const fy_conversion *conversion, uint8_t *elements, size_t position,
                           size_t count) {
  fy_packing packing = packing_of(conversion);
  unsigned mask = fy_packed_mask(packing);
  for (size_t i = 0; i < count; i++) {
    uint8_t *byte = conversion->stretch + (position + i) * packing.bits / 8;
    unsigned shift = fy_packed_shift(packing, position + i);
    if (conversion->to_image) {
      *byte = (uint8_t)((*byte & ~(mask << shift)) | (elements[i] & mask) << shift);
    } else {
      elements[i] = (uint8_t)((unsigned)*byte >> shift & mask);
    }
  }
}

static void pack_streaming(uint8_t *to, const uint8_t *from, size_t packed_bytes,
                           fy_packing packing) {
  const fy_kernels *kernels = fy_best_kernels();
  alignas(FY_CACHE_LINE) uint8_t buffer[STRAND_BURST];
  size_t per_byte = fy_per_byte(packing);
  size_t burst = STRAND_BURST / per_byte;
  size_t head = fy_min(fy_bytes_to_line(to), packed_bytes);
  size_t strand_bytes = fy_strand_bytes(packed_bytes - head, burst);
  size_t end = head + FY_STRANDS * strand_bytes;
  kernels->pack(to, from, head, packing);
  for (size_t done = head; done < head + strand_bytes; done += burst) {
    for (size_t at = done; at < end; at += strand_bytes) {
      fy_prefetch(from + at * per_byte, PREFETCH_BYTES, STRAND_BURST);
      kernels->pack(buffer, from + at * per_byte, burst, packing);
      kernels->stream(to + at, buffer, burst);
    }
  }
  kernels->pack(to + end, from + end * per_byte, packed_bytes - end, packing);
}

// `to` must be aligned to a packed byte's worth of elements, so that bursts can end on lines.
static void unpack_streaming(uint8_t *to, const uint8_t *from, size_t packed_bytes,
                             fy_packing packing) {
  const fy_kernels *kernels = fy_best_kernels();
  alignas(FY_CACHE_LINE) uint8_t buffer[STREAMED_BURST];
  size_t per_byte = fy_per_byte(packing);
  size_t burst = fy_bytes_to_line(to) / per_byte;
  for (size_t done = 0; done < packed_bytes; done += burst, burst = STREAMED_BURST / per_byte) {
    burst = fy_min(burst, packed_bytes - done);
    fy_prefetch(from + done, PREFETCH_BYTES, burst);
    kernels->unpack(buffer, from + done, burst, packing);
    kernels->stream(to + done * per_byte, buffer, burst * per_byte);
  }
}

static void convert_bytes(const fy_conversion *conversion, uint8_t *elements, uint8_t *packed,
                          size_t packed_bytes, bool streams) {
  fy_packing packing = packing_of(conversion);
  bool is_long = streams && packed_bytes >= STREAMED_BURST;
  if (conversion->to_image) {
    (is_long ? pack_streaming : fy_best_kernels()->pack)(packed, elements, packed_bytes, packing);
  } else if (is_long && (uintptr_t)elements % fy_per_byte(packing) == 0) {
    unpack_streaming(elements, packed, packed_bytes, packing);
  } else {
    fy_best_kernels()->unpack(elements, packed, packed_bytes, packing);
  }
}

// Converts adjacent elements, of which the first is at `position` in the stretch.
static void convert_row(const fy_conversion *conversion, uint8_t *elements, size_t position,
                        size_t count, bool streams) {
  size_t bits = packing_of(conversion).bits;
  size_t in_byte = fy_per_byte(packing_of(conversion)) - 1;
  size_t head = fy_min(-position & in_byte, count);
  size_t tail = (count - head) & in_byte;
  convert_singly(conversion, elements, position, head);
  convert_bytes(conversion, elements + head, conversion->stretch + (position + head) * bits / 8,
                (count - head) * bits / 8, streams);
  convert_singly(conversion, elements + count - tail, position + count - tail, tail);
}

// `along` must be contiguous on the host.
static void convert_rows(const fy_conversion *conversion, uint8_t *host, ptrdiff_t position,
                         fy_box_axis along, fy_box_axis across, bool streams) {
  ptrdiff_t length = (ptrdiff_t)along.size;
  if (across.host_stride == length && across.image_stride == length) {
    along.size *= across.size;
    across.size = 1;
  }
  for (ptrdiff_t row = 0; row < (ptrdiff_t)across.size; row++) {
    convert_row(conversion, host + row * across.host_stride,
                (size_t)(position + row * across.image_stride), along.size, streams);
  }
}

// Converts through a temporary tile, in the image's order but with one byte for each element.
static void convert_tile(const fy_conversion *conversion, uint8_t *host, ptrdiff_t position,
                         fy_box_axis along, fy_box_axis across) {
  alignas(FY_CACHE_LINE) uint8_t tile[TILE_BYTES];
  fy_box_axis tile_rows = across;
  tile_rows.host_stride = across.image_stride = (ptrdiff_t)along.size;
  fy_plane plane = fy_directed_plane(conversion, host, tile, 1, along, across);
  if (conversion->to_image) {
    fy_plane_copy(plane, false);
    convert_rows(conversion, tile, position, along, tile_rows, false);
  } else {
    convert_rows(conversion, tile, position, along, tile_rows, false);
    fy_plane_copy(plane, false);
  }
}

void fy_packed_convert(const fy_conversion *conversion, uint8_t *host, ptrdiff_t image_offset,
                       fy_box_axis along, fy_box_axis across) {
  if (along.host_stride == 1 && (along.size >= MIN_DIRECT_ROW || across.size == 1)) {
    convert_rows(conversion, host, image_offset, along, across, conversion->streams);
    return;
  }
  size_t width = fy_min(along.size, TILE_WIDTH);
  size_t height = TILE_BYTES / width;
  for (size_t left = 0; left < along.size; left += width) {
    for (size_t top = 0; top < across.size; top += height) {
      fy_box_axis tile_along = along;
      fy_box_axis tile_across = across;
      tile_along.size = fy_min(along.size - left, width);
      tile_across.size = fy_min(across.size - top, height);
      convert_tile(conversion,
                   host + (ptrdiff_t)top * across.host_stride + (ptrdiff_t)left * along.host_stride,
                   image_offset + (ptrdiff_t)top * across.image_stride + (ptrdiff_t)left,
                   tile_along, tile_across);
    }
  }
}
