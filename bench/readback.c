// Reading the live sizes of a tuple of dynamic leaves.
#include <stdlib.h>

#include "benchmarks.h"
#include "peers/xla_gpu.h"
#include "report.h"

enum {
  PINNED,
  FALLBACK,
  XLA,
  SUBJECTS
};

typedef struct reading {
  const cargo *load;
  xla_gpu *peer;
  int64_t *dims;
} reading;

static void read_by_ferry(void *context) {
  const reading *self = context;
  must(ferry_buffer_read_sizes(self->load->buffer, self->load->stream, self->dims,
                               self->load->leaves));
}

static void read_as_xla(void *context) {
  const reading *self = context;
  xla_gpu_read_sizes(self->peer, self->dims);
}

static cargo *create_with_sizes(rig *on, const int64_t *sizes, size_t leaves) {
  cargo *load = cargo_create(on, leaves, label_of("f32[<=256]"));
  must(ferry_buffer_write_sizes(load->buffer, NULL, sizes, leaves));
  return load;
}

static void compare(rig *usual, size_t leaves) {
  int64_t *stored = allocate(leaves * sizeof *stored);
  int64_t *dims = allocate(leaves * sizeof *dims);
  for (size_t i = 0; i < leaves; i++) {
    stored[i] = (int64_t)((7 * i + 1) % 257);
  }
  cargo *load = create_with_sizes(usual, stored, leaves);
  reading pinned = {load, xla_gpu_create(load), dims};
  read_by_ferry(&pinned); // Takes its share of lockable memory before the other pool hoards that.
  rig *exhausted = rig_open_exhausted(bench_settings.platform);
  cargo *starved = create_with_sizes(exhausted, stored, leaves);
  reading fallback = {starved, NULL, dims};

  outcome sizes = {.actual = dims, .expected = stored, .bytes = leaves * sizeof *dims};
  subject subjects[SUBJECTS] = {
      {"ferry pinned", read_by_ferry, &pinned, .outcome = sizes},
      {"ferry, pool exhausted", read_by_ferry, &fallback, .outcome = sizes},
      {XLA_GPU_NAME, read_as_xla, &pinned, .outcome = sizes},
  };
  label name = label_of("%zu %s", leaves, leaves == 1 ? "leaf" : "leaves");
  measure((trial){name, .bytes = leaves * sizeof(int32_t)}, subjects, SUBJECTS);
  if (leaves == 256 && bench_settings.platform != FERRY_PLATFORM_HOST) {
    target_at_least(name, subjects[XLA].name, speedup(&subjects[PINNED], &subjects[XLA]), 5);
  }

  cargo_destroy(starved);
  rig_close(exhausted);
  xla_gpu_destroy(pinned.peer);
  cargo_destroy(load);
  free(stored);
  free(dims);
}

void bench_readback(void) {
  note_missing_bus();
  note_ignored_sizes();
  rig *usual = rig_open(bench_settings.platform, NULL);
  for (size_t leaves = 1; leaves <= (bench_settings.quick ? 256 : 4096); leaves *= 4) {
    compare(usual, leaves);
  }
  rig_close(usual);
}
