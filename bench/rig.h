// One device, reached both through a manager of its own and through the bare driver.
#ifndef FERRY_BENCH_RIG_H
#define FERRY_BENCH_RIG_H

#include "harness.h"
#include "raw/raw.h"

typedef struct rig {
  ferry_manager *manager;
  ferry_device *device;
  ferry_stream *stream; // Stands for the stream that a program computes on.
  raw_device *raw;
  bool shares_manager;
  ferry_block **hoard; // What keeps an exhausted pool so.
  size_t hoarded;
  bool has_free_link;
} rig;

// `options` may be null.
rig *rig_open(ferry_platform platform, const ferry_manager_options *options);

// Another stream, on any device of the same manager. Close it first.
rig *rig_open_beside(const rig *owner, int32_t ordinal);

// A rig whose pinned pool has nothing left to give.
rig *rig_open_exhausted(ferry_platform platform);

// See free_link.h.
rig *rig_open_with_free_link(void);

void rig_close(rig *self);

// Runs a comparison for each size, on one rig of the chosen device.
void rig_for_each_size(size_list sizes, void (*compare)(rig *on, size_t bytes));

ferry_pinned_stats rig_pool_stats(const rig *self);

// The driver's own copy and wait, on the rig's stream.
void raw_copy(const rig *self, raw_direction direction, void *to, const void *from, size_t bytes);
void raw_wait(const rig *self);

// Waits for what ferry has queued on the stream too, as a program's next step would.
void rig_synchronize(const rig *self);

// Says so if the figures that follow come from the host platform.
void note_missing_bus(void);

// Says so if ferry has more threads to copy with than the raw rows and XLA's algorithms, which
// have one.
void note_copy_threads(void);

#endif
