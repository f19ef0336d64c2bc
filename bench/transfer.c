// Latency and bandwidth each way, from each kind of host memory: one copy and one wait, by the
// host's clock. Every subject uses the same device memory and the same stream.
#include "benchmarks.h"
#include "report.h"
#include "trip.h"

enum {
  RAW_PINNED,
  RAW_REGISTERED,
  RAW_PAGEABLE,
  FERRY_PINNED,
  FERRY_REGISTERED,
  FERRY_PAGEABLE,
  FERRY_EXHAUSTED,
  SUBJECTS
};

static void set_targets(label name, size_t bytes, const subject *subjects) {
  if (bytes >= FY_MIB) {
    target_at_least(name, subjects[RAW_PINNED].name,
                    speedup(&subjects[FERRY_PINNED], &subjects[RAW_PINNED]), 0.97);
  }
  if (bytes >= 64 * FY_MIB) {
    target_at_least(name, subjects[RAW_PAGEABLE].name,
                    speedup(&subjects[FERRY_PAGEABLE], &subjects[RAW_PAGEABLE]), 1.5);
  }
}

static void compare(cargo *load, bool uploads, const host_memory *memories, ferry_buffer *starved) {
  trip pinned = trip_from(&memories[PINNED], load, uploads);
  trip registered = trip_from(&memories[REGISTERED], load, uploads);
  trip pageable = trip_from_cargo(load, uploads);
  trip fallback = pageable;
  fallback.buffer = starved;
  subject subjects[SUBJECTS] = {
      trip_subject("raw pinned", trip_by_raw, &pinned),
      trip_subject("raw registered", trip_by_raw, &registered),
      trip_subject("raw pageable", trip_by_raw, &pageable),
      trip_subject("ferry pinned", trip_by_ferry, &pinned),
      trip_subject("ferry registered", trip_by_ferry, &registered),
      trip_subject("ferry pageable", trip_by_ferry, &pageable),
      trip_subject("ferry, pool exhausted", trip_by_ferry, &fallback),
  };
  label name = label_of("%s %s", trip_verb(uploads), cargo_label(load).text);
  measure((trial){name, .bytes = load->bytes}, subjects, SUBJECTS);
  if (bench_settings.platform != FERRY_PLATFORM_HOST) {
    set_targets(name, load->bytes, subjects);
  }
}

static void compare_both_ways(rig *usual, size_t bytes) {
  cargo *load = cargo_create_array(usual, bytes);
  host_memory memories[] = {[PINNED] = host_memory_create(usual, PINNED, bytes),
                            [REGISTERED] = host_memory_create(usual, REGISTERED, bytes)};
  rig *exhausted = rig_open_exhausted(bench_settings.platform);
  ferry_buffer *starved;
  must(ferry_buffer_wrap(exhausted->device, load->shape, load->regions, 1, NULL, &starved));
  compare(load, true, memories, starved);
  compare(load, false, memories, starved);

  ferry_buffer_release(starved);
  rig_close(exhausted);
  host_memory_destroy(&memories[PINNED]);
  host_memory_destroy(&memories[REGISTERED]);
  cargo_destroy(load);
}

void bench_transfer(void) {
  static const size_t usual[] = {4,          64,          4 * FY_KIB,  64 * FY_KIB,  FY_MIB,
                                 4 * FY_MIB, 16 * FY_MIB, 64 * FY_MIB, 256 * FY_MIB, 1024 * FY_MIB};
  note_missing_bus();
  note_copy_threads();
  rig_for_each_size(choose_sizes(usual, FY_COUNT_OF(usual)), compare_both_ways);
}
