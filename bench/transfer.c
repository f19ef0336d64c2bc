// Latency and bandwidth each way, from pinned and from pageable memory. Every subject uses the same
// device memory and the same stream.
#include <string.h>

#include "benchmarks.h"
#include "cargo.h"
#include "report.h"

enum {
  RAW_PINNED,
  RAW_PAGEABLE,
  FERRY_PINNED,
  FERRY_PAGEABLE,
  FERRY_EXHAUSTED,
  SUBJECTS
};

typedef struct trip {
  const cargo *load;
  fy_direction direction;
  ferry_buffer *buffer;
  ferry_view host;
} trip;

static void go_raw(void *context) {
  const trip *self = context;
  void *device = self->load->regions[0].data;
  bool uploads = self->direction == FY_HOST_TO_DEVICE;
  raw_copy(self->load->rig, self->direction, uploads ? device : self->host.data,
           uploads ? self->host.data : device, self->load->bytes);
  raw_wait(self->load->rig);
}

static void go_by_ferry(void *context) {
  const trip *self = context;
  must(self->direction == FY_HOST_TO_DEVICE
           ? ferry_buffer_upload(self->buffer, self->load->stream, &self->host, 1)
           : ferry_buffer_download(self->buffer, self->load->stream, &self->host, 1, NULL));
}

static void set_targets(label name, size_t bytes, const subject *subjects) {
  bool has_bus = bench_settings.platform != FERRY_PLATFORM_HOST;
  if (bytes >= FY_MIB) {
    target_at_least(name, subjects[RAW_PINNED].name,
                    speedup(&subjects[FERRY_PINNED], &subjects[RAW_PINNED]), has_bus ? 0.97 : 0.95);
  }
  if (bytes >= 64 * FY_MIB && has_bus) {
    target_at_least(name, subjects[RAW_PAGEABLE].name,
                    speedup(&subjects[FERRY_PAGEABLE], &subjects[RAW_PAGEABLE]), 1.5);
  }
}

static void compare(cargo *load, fy_direction direction, void *pinned, ferry_buffer *starved) {
  bool uploads = direction == FY_HOST_TO_DEVICE;
  trip by_pageable = {load, direction, load->buffer,
                      uploads ? load->source_views[0] : load->destination_views[0]};
  trip by_pinned = by_pageable;
  by_pinned.host.data = pinned;
  trip by_fallback = by_pageable;
  by_fallback.buffer = starved;

  outcome of_pageable = uploads ? cargo_on_device(load) : cargo_on_host(load);
  outcome of_pinned = of_pageable;
  of_pinned.actual = uploads ? of_pinned.actual : pinned;
  places in_pinned = {1, {{pinned, load->bytes}}};
  subject subjects[SUBJECTS] = {
      {"raw pinned", go_raw, &by_pinned, of_pinned, .in_place = &in_pinned},
      {"raw pageable", go_raw, &by_pageable, .outcome = of_pageable},
      {"ferry pinned", go_by_ferry, &by_pinned, of_pinned, .in_place = &in_pinned},
      {"ferry pageable", go_by_ferry, &by_pageable, .outcome = of_pageable},
      {"ferry, pool exhausted", go_by_ferry, &by_fallback, .outcome = of_pageable},
  };
  label name = label_of("%s %s", uploads ? "upload" : "download", cargo_label(load).text);
  measure((trial){name, .bytes = load->bytes}, subjects, SUBJECTS);
  set_targets(name, load->bytes, subjects);
}

static void compare_both_ways(rig *usual, size_t bytes) {
  cargo *load = cargo_create(usual, 1, label_of("u8[%zu]", bytes));
  ferry_block *block;
  must(ferry_pinned_acquire(usual->manager, bytes, &block));
  if (!ferry_block_is_pinned(block)) {
    report_note("Some sizes could not be pinned (see ulimit -l), so their pinned rows use ordinary "
                "memory.");
  }
  void *pinned = memcpy(ferry_block_data(block), load->source, bytes);

  rig *exhausted = rig_open_exhausted(bench_settings.platform);
  ferry_buffer *starved;
  must(ferry_buffer_wrap(exhausted->device, load->shape, load->regions, 1, NULL, &starved));
  compare(load, FY_HOST_TO_DEVICE, pinned, starved);
  compare(load, FY_DEVICE_TO_HOST, pinned, starved);

  ferry_buffer_release(starved);
  rig_close(exhausted);
  ferry_block_release(block);
  cargo_destroy(load);
}

void bench_transfer(void) {
  static const size_t sizes[] = {4,          64,          4 * FY_KIB,  64 * FY_KIB,  FY_MIB,
                                 4 * FY_MIB, 16 * FY_MIB, 64 * FY_MIB, 256 * FY_MIB, 1024 * FY_MIB};
  size_list chosen = choose_sizes(sizes, FY_COUNT_OF(sizes));
  note_missing_bus();
  rig *usual = rig_open(bench_settings.platform, NULL);
  for (size_t i = 0; i < chosen.count; i++) {
    compare_both_ways(usual, chosen.each[i]);
  }
  rig_close(usual);
}
