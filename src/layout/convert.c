// Decides how many threads a copy or conversion uses, and whether its writes bypass the cache.
#include "layout/convert.h"

#include <string.h>

#include "base/parallel.h"
#include "layout/stretch.h"

// An array this large would push itself out of the cache before anything read it back.
#define MIN_STREAMED_BYTES (8 * FY_MIB)
// A shorter copy loses more to its partial cache lines and the fence than it gains.
#define MIN_STREAMED_PIECE_BYTES (4 * FY_KIB)
// Less work than this, if it is in the cache, is over before a sleeping helper arrives. Between the
// pieces of a larger whole the helpers stay awake.
#define MIN_SHARED_COPY_BYTES (2 * FY_MIB)
#define MIN_SHARED_CONVERSION_BYTES FY_MIB
// Parts are cut this small only so that every thread has one.
#define MIN_PART_BYTES (128 * FY_KIB)
// With parts of this size there are more of them than threads, so that a thread that starts late
// or runs slowly holds nobody up.
#define GOOD_PART_BYTES (512 * FY_KIB)
#define PARTS_PER_THREAD 4
// A helper turns to another caller only between parts. A conversion's parts are larger, since thin
// slices of a transposition are slow.
#define MAX_COPY_PART_BYTES (2 * FY_MIB)
#define MAX_CONVERSION_PART_BYTES (16 * FY_MIB)

size_t fy_count_parts(size_t bytes, size_t whole_bytes, bool converts) {
  size_t min_shared_bytes = converts ? MIN_SHARED_CONVERSION_BYTES : MIN_SHARED_COPY_BYTES;
  size_t threads =
      whole_bytes < min_shared_bytes || bytes < 2 * MIN_PART_BYTES ? 1 : fy_parallel_threads();
  if (threads == 1) {
    return 1;
  }
  size_t parts = fy_min(bytes / GOOD_PART_BYTES, threads * PARTS_PER_THREAD);
  parts = fy_max(parts, bytes / (converts ? MAX_CONVERSION_PART_BYTES : MAX_COPY_PART_BYTES));
  size_t rounds = (fy_max(parts, 1) - 1) / threads + 1; // Whole ones, so that all end together.
  return fy_min(rounds * threads, bytes / MIN_PART_BYTES);
}

void fy_copy_prepare(size_t whole_bytes, int numa_node) {
  if (whole_bytes >= MIN_SHARED_CONVERSION_BYTES) {
    fy_parallel_prepare(numa_node);
  }
}

bool fy_bypasses_cache(size_t bytes, size_t whole_bytes) {
  return whole_bytes >= MIN_STREAMED_BYTES && bytes >= MIN_STREAMED_PIECE_BYTES;
}

void fy_convert_part(fy_conversion conversion, size_t part) {
  conversion.part = part;
  if (conversion.layout->element_bits < 8 && conversion.parts > 1) {
    // Slices of a box could share a packed byte, so each part takes a stretch of its own.
    fy_index_range own = fy_share(conversion.bytes, part, conversion.parts);
    conversion.stretch += own.first;
    conversion.offset += own.first;
    conversion.bytes = own.count;
    conversion.part = 0;
    conversion.parts = 1;
  }
  fy_stretch_convert(&conversion);
}

static void run_part(void *context, size_t part) {
  const fy_conversion *conversion = context;
  fy_convert_part(*conversion, part);
  if (conversion->streams) {
    fy_best_kernels()->fence();
  }
}

static void convert(const fy_layout *layout, bool to_image, uint8_t *host, size_t offset,
                    size_t bytes, uint8_t *stretch) {
  size_t host_bytes = fy_host_bytes_for(layout->element_bits, bytes);
  fy_conversion conversion = {
      .layout = layout,
      .to_image = to_image,
      .streams = fy_bypasses_cache(host_bytes, layout->whole_bytes),
      .host = host,
      .stretch = stretch,
      .offset = offset,
      .bytes = bytes,
      .parts = fy_count_parts(host_bytes, layout->whole_bytes, true),
  };
  if (conversion.parts > 1) {
    fy_parallel_run(conversion.parts, run_part, &conversion);
  } else if (bytes > 0) {
    run_part(&conversion, 0);
  }
}

void fy_copy_in_steps(void *destination, const void *source, size_t bytes) {
  // Given a bound on the size, the compiler would itself use `rep movs`.
  void *(*volatile copy)(void *, const void *, size_t) = memcpy;
  for (size_t done = 0; done < bytes; done += FY_COPY_STEP_BYTES) {
    copy((char *)destination + done, (const char *)source + done,
         fy_min(bytes - done, FY_COPY_STEP_BYTES));
  }
}

static void copy_alone(void *destination, const void *source, size_t bytes, size_t whole_bytes) {
  if (fy_bypasses_cache(bytes, whole_bytes)) {
    fy_best_kernels()->stream(destination, source, bytes);
    fy_best_kernels()->fence();
  } else {
    fy_copy_cached(destination, source, bytes);
  }
}

typedef struct shared_copy {
  uint8_t *destination;
  const uint8_t *source;
  size_t bytes;
  size_t whole_bytes;
  size_t parts;
} shared_copy;

static void copy_one_part(void *context, size_t part) {
  const shared_copy *copy = context;
  fy_index_range own = fy_share(copy->bytes, part, copy->parts);
  copy_alone(copy->destination + own.first, copy->source + own.first, own.count, copy->whole_bytes);
}

void fy_copy_part(void *destination, const void *source, size_t bytes, size_t whole_bytes) {
  size_t parts = fy_count_parts(bytes, whole_bytes, false);
  if (parts > 1) {
    fy_parallel_run(parts, copy_one_part,
                    &(shared_copy){destination, source, bytes, whole_bytes, parts});
  } else if (bytes > 0) {
    copy_alone(destination, source, bytes, whole_bytes);
  }
}

void fy_copy_bytes(void *destination, const void *source, size_t bytes) {
  fy_copy_part(destination, source, bytes, bytes);
}

void fy_layout_gather(const fy_layout *layout, const void *host, size_t offset, size_t bytes,
                      void *stretch) {
  if (layout->is_memcpy && bytes > 0) {
    fy_copy_part(stretch, (const uint8_t *)host + offset, bytes, layout->whole_bytes);
  } else {
    convert(layout, true, (uint8_t *)host, offset, bytes, stretch);
  }
}

void fy_layout_scatter(const fy_layout *layout, void *host, size_t offset, size_t bytes,
                       const void *stretch) {
  if (layout->is_memcpy && bytes > 0) {
    fy_copy_part((uint8_t *)host + offset, stretch, bytes, layout->whole_bytes);
  } else {
    convert(layout, false, host, offset, bytes, (uint8_t *)stretch);
  }
}
