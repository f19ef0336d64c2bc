// Converts between a strided host array and its image: the bytes that a device holds for it, dense
// in the device's axis order, with sub-byte elements packed. Any stretch (byte range) of the image
// can be converted on its own, so a large array passes through a small staging block.
#ifndef FY_LAYOUT_LAYOUT_H
#define FY_LAYOUT_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/numbers.h"
#include "ferry/shape.h"

// A stretch starts at a multiple of this, and ends at one or at the end of the image.
#define FY_LAYOUT_GRANULE 16

typedef struct fy_layout_spec {
  int32_t rank;
  int32_t element_bits; // On the device: 1, 2, 4, 8, 16, 32, 64 or 128.
  bool msb_first;       // The first element of a packed byte sits in its high bits.
  const int64_t *dims;  // Live sizes.
  // The sizes that stride the image, none below its live size. Null: the live sizes. The image
  // stops after the last live index of the most major axis.
  const int64_t *extents;
  const int64_t *minor_to_major;
  const int64_t *host_byte_strides; // Null: dense and row-major over `dims`.
} fy_layout_spec;

// A conversion with its axes ordered and merged. It points to nothing, so it can be copied and
// kept.
typedef struct fy_layout {
  size_t image_bytes; // Zero when there is no live element.
  bool is_memcpy;     // The image is the bytes at the host's address, as they are.
  // The host's bytes in the whole transfer, which decide whether threads share the work and whether
  // writes bypass the cache. It starts as this array's.
  size_t whole_bytes;

  // The remaining fields are private to this folder.
  bool msb_first;
  int32_t element_bits;
  int32_t rank;
  struct fy_layout_axis {
    size_t size;
    size_t extent;
    size_t image_stride;   // In elements.
    ptrdiff_t host_stride; // In bytes.
  } axes[FERRY_MAX_RANK];  // The image's most minor first; at least one.
} fy_layout;

// The size on the host of what takes `image_bytes` on the device.
static inline size_t fy_host_bytes_for(int32_t element_bits, size_t image_bytes) {
  return element_bits < 8 ? fy_saturating_multiply(image_bytes, (size_t)(8 / element_bits))
                          : image_bytes;
}

// The spec must be valid, with sizes and offsets that do not overflow.
void fy_layout_init(fy_layout *layout, const fy_layout_spec *spec);

// Writes bytes [offset, offset + bytes) of the image to `stretch`. Padding and spare bits become
// zero; the high bits of a sub-byte host element are ignored. Neither side needs any alignment.
void fy_layout_gather(const fy_layout *layout, const void *host, size_t offset, size_t bytes,
                      void *stretch);

// The reverse: writes the live elements in that stretch to the host, and touches nothing else
// there. A sub-byte element is zero-extended.
void fy_layout_scatter(const fy_layout *layout, void *host, size_t offset, size_t bytes,
                       const void *stretch);

// glibc copies more than this with `rep movsb`. On AMD's Zen 3 that runs at a tenth of its speed if
// the destination lies just past the source within a page, as malloc's large blocks do.
#define FY_COPY_STEP_BYTES (2 * FY_KIB)
#define FY_SLOW_COPY_DISTANCE 32

void fy_copy_in_steps(void *destination, const void *source, size_t bytes);

// memcpy on this thread and through the cache, without that slow case.
static inline void fy_copy_cached(void *destination, const void *source, size_t bytes) {
  size_t distance = ((uintptr_t)destination - (uintptr_t)source) % (4 * FY_KIB);
  if (bytes > FY_COPY_STEP_BYTES && distance > 0 && distance < FY_SLOW_COPY_DISTANCE) {
    fy_copy_in_steps(destination, source, bytes);
  } else {
    memcpy(destination, source, bytes);
  }
}

// memcpy, but faster for large sizes.
void fy_copy_bytes(void *destination, const void *source, size_t bytes);

// The same for one part of a copy of `whole_bytes`. That size decides whether threads share the
// part, and whether it bypasses the cache.
void fy_copy_part(void *destination, const void *source, size_t bytes, size_t whole_bytes);

// Starts the threads that would share copies or conversions of that size, if any would.
void fy_copy_prepare(size_t whole_bytes, int numa_node);

#endif
