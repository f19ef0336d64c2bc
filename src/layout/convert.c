// Decides how many threads a copy or conversion uses, and whether its writes bypass the cache.
#include <string.h>

#include "base/numbers.h"
#include "base/parallel.h"
#include "layout/stretch.h"

// An array this large would push itself out of the cache before anything read it back.
#define MIN_STREAMED_BYTES (8 * FY_MIB)
// A shorter copy loses more to the fence than it gains by bypassing the cache.
#define MIN_STREAMED_PIECE_BYTES (4 * FY_KIB)
// A part must take much longer than waking a thread.
#define MIN_PART_BYTES (512 * FY_KIB)
// A shorter plain copy, if it is in the cache, is over before a sleeping helper arrives.
#define MIN_SHARED_COPY_BYTES (2 * FY_MIB)
// More parts than threads, so that a thread that starts late or runs slowly holds nobody up.
#define PARTS_PER_THREAD 4

static size_t count_parts(const fy_layout *layout, size_t bytes) {
  size_t min_shared_bytes = layout->is_memcpy ? MIN_SHARED_COPY_BYTES : 2 * MIN_PART_BYTES;
  size_t threads = bytes < min_shared_bytes ? 1 : fy_parallel_threads();
  return threads == 1 ? 1 : fy_min(bytes / MIN_PART_BYTES, threads * PARTS_PER_THREAD);
}

static void convert_part(void *context, size_t part) {
  fy_conversion conversion = *(const fy_conversion *)context;
  conversion.part = part;
  if (conversion.layout->element_bits < 8) {
    // Slices of a box could share a packed byte, so each part takes a stretch of its own.
    fy_index_range own = fy_share(conversion.bytes, part, conversion.parts);
    conversion.stretch += own.first;
    conversion.offset += own.first;
    conversion.bytes = own.count;
    conversion.part = 0;
    conversion.parts = 1;
  }
  fy_stretch_convert(&conversion);
  if (conversion.streams) {
    fy_best_kernels()->fence();
  }
}

static bool streams(size_t bytes, size_t whole_bytes) {
  return whole_bytes >= MIN_STREAMED_BYTES && bytes >= MIN_STREAMED_PIECE_BYTES;
}

static void convert(const fy_layout *layout, bool to_image, uint8_t *host, size_t offset,
                    size_t bytes, uint8_t *stretch) {
  fy_conversion conversion = {
      .layout = layout,
      .to_image = to_image,
      .streams = streams(fy_host_bytes_for(layout, bytes), layout->whole_bytes),
      .host = host,
      .stretch = stretch,
      .offset = offset,
      .bytes = bytes,
      .parts = count_parts(layout, fy_host_bytes_for(layout, bytes)),
  };
  if (conversion.parts > 1) {
    fy_parallel_run(conversion.parts, convert_part, &conversion);
  } else if (bytes > 0) {
    convert_part(&conversion, 0);
  }
}

static void copy_alone(void *destination, const void *source, size_t bytes, size_t whole_bytes) {
  if (streams(bytes, whole_bytes)) {
    fy_best_kernels()->stream(destination, source, bytes);
    fy_best_kernels()->fence();
  } else {
    memcpy(destination, source, bytes);
  }
}

static bool is_small_memcpy(const fy_layout *layout, size_t bytes) {
  return layout->is_memcpy && bytes > 0 && bytes < MIN_PART_BYTES;
}

void fy_layout_gather(const fy_layout *layout, const void *host, size_t offset, size_t bytes,
                      void *stretch) {
  if (is_small_memcpy(layout, bytes)) {
    copy_alone(stretch, (const uint8_t *)host + offset, bytes, layout->whole_bytes);
  } else {
    convert(layout, true, (uint8_t *)host, offset, bytes, stretch);
  }
}

void fy_layout_scatter(const fy_layout *layout, void *host, size_t offset, size_t bytes,
                       const void *stretch) {
  if (is_small_memcpy(layout, bytes)) {
    copy_alone((uint8_t *)host + offset, stretch, bytes, layout->whole_bytes);
  } else {
    convert(layout, false, host, offset, bytes, (uint8_t *)stretch);
  }
}

// Not inlined, so that small copies do not pay for its frame.
__attribute__((noinline)) static void copy_large(void *destination, const void *source,
                                                 size_t bytes, size_t whole_bytes) {
  fy_layout layout;
  fy_layout_init(&layout, &(fy_layout_spec){.rank = 1,
                                            .element_bits = 8,
                                            .dims = &(int64_t){(int64_t)whole_bytes},
                                            .minor_to_major = &(int64_t){0}});
  convert(&layout, true, (uint8_t *)source, 0, bytes, destination);
}

void fy_copy_part(void *destination, const void *source, size_t bytes, size_t whole_bytes) {
  if (bytes >= MIN_PART_BYTES) {
    copy_large(destination, source, bytes, whole_bytes);
  } else if (bytes > 0) {
    copy_alone(destination, source, bytes, whole_bytes);
  }
}

void fy_copy_bytes(void *destination, const void *source, size_t bytes) {
  fy_copy_part(destination, source, bytes, bytes);
}
