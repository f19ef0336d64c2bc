#include "rig.h"

#include <stdlib.h>

#include "base/parallel.h"
#include "free_link.h"
#include "report.h"

enum {
  EXHAUSTED_LIMIT_BYTES = 16 << 20, // Enough for staging chunks to keep their usual size.
  SMALLEST_BLOCK_BYTES = 64,
  MAX_HOARDED_BLOCKS = 256,
};

static rig *open_on(ferry_manager *manager, int32_t ordinal) {
  rig *self = allocate(sizeof *self);
  self->manager = manager;
  must(ferry_manager_device(manager, ordinal, &self->device));
  must(ferry_stream_create(self->device, &self->stream));
  self->raw = raw_open(ferry_manager_platform(manager), ordinal);
  return self;
}

rig *rig_open(ferry_platform platform, const ferry_manager_options *options) {
  ferry_manager *manager;
  must(ferry_manager_create(platform, options, &manager));
  return open_on(manager, bench_settings.device);
}

rig *rig_open_beside(const rig *owner, int32_t ordinal) {
  rig *self = open_on(owner->manager, ordinal);
  self->shares_manager = true;
  return self;
}

rig *rig_open_with_free_link(void) {
  ferry_manager *manager;
  must(ferry_manager_create(FERRY_PLATFORM_HOST, NULL, &manager));
  free_link_install(manager);
  rig *self = open_on(manager, 0);
  self->has_free_link = true;
  return self;
}

rig *rig_open_exhausted(ferry_platform platform) {
  ferry_manager_options options = {.struct_size = sizeof options,
                                   .pinned_limit_bytes = EXHAUSTED_LIMIT_BYTES};
  rig *self = rig_open(platform, &options);
  self->hoard = allocate(MAX_HOARDED_BLOCKS * sizeof *self->hoard);
  for (size_t bytes = EXHAUSTED_LIMIT_BYTES; bytes >= SMALLEST_BLOCK_BYTES;) {
    ferry_block *block;
    must(ferry_pinned_acquire(self->manager, bytes, &block));
    if (!ferry_block_is_pinned(block)) {
      ferry_block_release(block);
      bytes /= 2;
    } else if (self->hoarded < MAX_HOARDED_BLOCKS) {
      self->hoard[self->hoarded++] = block;
    } else {
      fail("the pinned pool does not run out");
    }
  }
  return self;
}

void rig_close(rig *self) {
  for (size_t i = 0; i < self->hoarded; i++) {
    ferry_block_release(self->hoard[i]);
  }
  ferry_stream_destroy(self->device, self->stream);
  raw_close(self->raw);
  if (!self->shares_manager) {
    must(ferry_manager_destroy(self->manager));
  }
  free(self->hoard);
  free(self);
}

void rig_for_each_size(size_list sizes, void (*compare)(rig *on, size_t bytes)) {
  rig *on = rig_open(bench_settings.platform, NULL);
  for (size_t i = 0; i < sizes.count; i++) {
    compare(on, sizes.each[i]);
  }
  rig_close(on);
}

ferry_pinned_stats rig_pool_stats(const rig *self) {
  ferry_pinned_stats stats = {.struct_size = sizeof stats};
  must(ferry_pinned_get_stats(self->manager, &stats));
  return stats;
}

void raw_copy(const rig *self, raw_direction direction, void *to, const void *from, size_t bytes) {
  raw_queue_copy(self->raw, self->stream, direction, to, from, bytes);
}

void raw_wait(const rig *self) {
  raw_synchronize(self->raw, self->stream);
}

void rig_synchronize(const rig *self) {
  if (ferry_manager_platform(self->manager) == FERRY_PLATFORM_HOST) {
    must(ferry_stream_synchronize(self->device, self->stream));
  } else {
    raw_wait(self);
  }
}

void note_missing_bus(void) {
  if (bench_settings.platform == FERRY_PLATFORM_HOST) {
    report_note("On the host platform no DMA is involved: a copy is the CPU's, and pinning cannot "
                "speed it up. A raw copy is a memcpy on the calling thread.");
  }
}

void note_copy_threads(void) {
  if (fy_parallel_threads() > 1) {
    report_note("ferry shares a large copy on the host among up to %zu threads, and its peers use "
                "one: compare the CPU time too.",
                fy_parallel_threads());
  }
}
