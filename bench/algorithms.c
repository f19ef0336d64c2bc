// ferry beside the GPU algorithms of XLA and JAX, job by job. The host's side is pageable memory.
#include <stdlib.h>

#include "benchmarks.h"
#include "calls.h"
#include "peers/xla_gpu.h"
#include "report.h"

enum {
  STEPS = 8, // Of a feed in one run: as many as XLA's infeed holds.
};

// What both subjects of a trial work on.
typedef struct job {
  cargo *load;
  xla_gpu *peer;
  void (*peer_step)(void *peer);
  ferry_infeed *infeed;
  ferry_outfeed *outfeed;
} job;

static job begin(rig *on, size_t leaves, label leaf_shape) {
  cargo *load = cargo_create(on, leaves, leaf_shape);
  return (job){.load = load, .peer = xla_gpu_create(load)};
}

static void end(job *self) {
  ferry_infeed_release(self->infeed);
  ferry_outfeed_release(self->outfeed);
  xla_gpu_destroy(self->peer);
  cargo_destroy(self->load);
}

static trial trial_of(const char *verb, const cargo *load, size_t operations) {
  return (trial){label_of("%s %s", verb, cargo_label(load).text), .bytes = load->bytes,
                 .operations = operations};
}

static void compare_downloads(const job *self, const char *verb) {
  subject subjects[] = {
      {"ferry", cargo_download, self->load, .outcome = cargo_on_host(self->load)},
      {XLA_GPU_NAME, xla_gpu_download, self->peer, .outcome = cargo_on_host(self->load)},
  };
  measure(trial_of(verb, self->load, 1), subjects, FY_COUNT_OF(subjects));
}

static void compare_literals(rig *on, size_t leaves, size_t leaf_bytes) {
  job self = begin(on, leaves, label_of("u8[%zu]", leaf_bytes));
  subject subjects[] = {
      {"ferry", cargo_upload, self.load, .outcome = cargo_on_device(self.load)},
      {XLA_GPU_NAME, xla_gpu_upload, self.peer, .outcome = cargo_on_device(self.load)},
  };
  measure(trial_of("upload", self.load, 1), subjects, FY_COUNT_OF(subjects));
  compare_downloads(&self, "download");
  end(&self);
}

static void compare_relayout(rig *on, size_t side) {
  job self = begin(on, 1, label_of("u32[%zu,%zu]{0,1}", side, side));
  const uint32_t *source = self.load->source_views[0].data;
  uint32_t *transposed = allocate(self.load->bytes);
  for (size_t i = 0; i < side * side; i++) {
    transposed[i] = source[i % side * side + i / side];
  }
  outcome result = cargo_on_device(self.load);
  result.expected = transposed;
  subject subjects[] = {
      {"ferry", cargo_upload, self.load, .outcome = result},
      {XLA_GPU_NAME, xla_gpu_upload, self.peer, result, .threads = 1,
       .temporary_bytes = self.load->bytes},
  };
  measure(trial_of("upload and transpose", self.load, 1), subjects, FY_COUNT_OF(subjects));
  free(transposed);
  end(&self);
}

static void compare_dynamic_results(rig *on, size_t leaves, size_t live_bytes) {
  job self = begin(on, leaves, label_of("u8[<=%zu]", 2 * live_bytes));
  compare_downloads(&self, "download dynamic");
  end(&self);
}

static void step_as_xla(void *context) {
  const job *self = context;
  for (size_t step = 0; step < STEPS; step++) {
    self->peer_step(self->peer);
  }
}

// Each step enters the stream, as a handler does.
static void read_infeed(void *context) {
  const job *self = context;
  const cargo *load = self->load;
  for (size_t step = 0; step < STEPS; step++) {
    must(ferry_stream_enter(load->rig->device, load->stream));
    must(ferry_infeed_read(self->infeed, load->stream, load->shape, load->regions, load->leaves,
                           FERRY_FOREVER, NULL));
    ferry_stream_leave(load->rig->device, load->stream);
  }
}

static void infeed_by_ferry(void *context) {
  job *self = context;
  const cargo *load = self->load;
  for (size_t step = 0; step < STEPS; step++) {
    must(ferry_infeed_put(self->infeed, NULL, load->source_views, load->leaves, FERRY_FOREVER,
                          NULL));
  }
  as_program(read_infeed, self);
  rig_synchronize(load->rig);
}

static void write_outfeed(void *context) {
  const job *self = context;
  const cargo *load = self->load;
  for (size_t step = 0; step < STEPS; step++) {
    must(ferry_stream_enter(load->rig->device, load->stream));
    must(ferry_outfeed_write(self->outfeed, load->stream, load->shape, load->regions, load->leaves,
                             0, FERRY_FOREVER, NULL));
    ferry_stream_leave(load->rig->device, load->stream);
  }
}

static void outfeed_by_ferry(void *context) {
  job *self = context;
  const cargo *load = self->load;
  as_program(write_outfeed, self);
  for (size_t step = 0; step < STEPS; step++) {
    must(ferry_outfeed_get(self->outfeed, load->destination_views, load->leaves, NULL,
                           FERRY_FOREVER, NULL));
  }
}

static void compare_steps(job *self, const char *verb, void (*by_ferry)(void *),
                          void (*peer_step)(void *), outcome result) {
  self->peer_step = peer_step;
  subject subjects[] = {
      {"ferry", by_ferry, self, .outcome = result},
      {XLA_GPU_NAME, step_as_xla, self, .outcome = result},
  };
  measure(trial_of(verb, self->load, STEPS), subjects, FY_COUNT_OF(subjects));
}

static void compare_feeds(rig *on, size_t leaves, size_t leaf_bytes) {
  job self = begin(on, leaves, label_of("u8[%zu]", leaf_bytes));
  ferry_infeed_options in = {sizeof in, .shape = self.load->shape, .capacity_items = 2 * STEPS};
  ferry_outfeed_options out = {sizeof out, .capacity_items = 2 * STEPS};
  must(ferry_infeed_create(on->device, &in, &self.infeed));
  must(ferry_outfeed_create(on->device, &out, &self.outfeed));
  must(ferry_outfeed_reserve(self.outfeed, self.load->shape));
  compare_steps(&self, "infeed", infeed_by_ferry, xla_gpu_infeed, cargo_on_device(self.load));
  compare_steps(&self, "outfeed", outfeed_by_ferry, xla_gpu_outfeed, cargo_on_host(self.load));
  end(&self);
}

void bench_algorithms(void) {
  size_t large = bench_settings.quick ? FY_MIB : 64 * FY_MIB;
  note_missing_bus();
  note_ignored_sizes();
  note_copy_threads();
  report_note("A feed's row is one item at both ends, averaged over %d.", STEPS);
  rig *on = rig_open(bench_settings.platform, NULL);
  compare_literals(on, 100, 4 * FY_KIB);
  compare_literals(on, 1, large);
  compare_relayout(on, bench_settings.quick ? 512 : 4096);
  compare_dynamic_results(on, 8, FY_KIB);
  compare_dynamic_results(on, 1, large / 4);
  compare_feeds(on, 1, 4 * FY_KIB);
  compare_feeds(on, 32, 64);
  compare_feeds(on, 1, FY_MIB);
  compare_calls(on, 1, 4 * FY_KIB);
  compare_calls(on, 32, 64);
  compare_calls(on, 1, FY_MIB);
  rig_close(on);
}
