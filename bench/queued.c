// Copies of pinned memory that wait in a stream back to back, timed by events on the device. That
// leaves out the host's latency, as nvbandwidth does, and shows what the link can carry.
#include "benchmarks.h"
#include "report.h"
#include "trip.h"

enum {
  MAX_DEPTH = 16,
  MIN_DEPTH = 2,
  MAX_QUEUED_BYTES = 1 << 30,
  // Some 600 µs on a 55 GB/s link, which is time enough to queue the rest.
  HEAD_START_BYTES = 32 << 20,
  QUICK_HEAD_START_BYTES = 64 << 10,
};

typedef struct series {
  trip copy;
  size_t depth;
  trip *head_start; // Null on the host platform, where the raw copies are not queued.
  raw_event *start;
  raw_event *end;
} series;

// nvbandwidth holds the stream back with a spinning kernel. This needs no compiler for the device.
static void start_timing(void *context) {
  const series *self = context;
  const rig *on = self->copy.load->rig;
  if (self->head_start != NULL) {
    trip_queue_raw(self->head_start);
  }
  raw_event_record(on->raw, self->start, on->stream);
}

static int64_t stop_timing(void *context) {
  const series *self = context;
  const rig *on = self->copy.load->rig;
  if (self->head_start == NULL) {
    rig_synchronize(on);
  }
  raw_event_record(on->raw, self->end, on->stream);
  raw_wait(on);
  return raw_elapsed_ns(on->raw, self->start, self->end);
}

static void queue_raw(void *context) {
  series *self = context;
  for (size_t i = 0; i < self->depth; i++) {
    trip_queue_raw(&self->copy);
  }
}

static void queue_uploads(void *context) {
  const series *self = context;
  const trip *copy = &self->copy;
  for (size_t i = 0; i < self->depth; i++) {
    must(ferry_buffer_upload_async(copy->buffer, copy->load->stream, &copy->host, 1, NULL, NULL,
                                   NULL));
  }
}

// A download may end off the stream, where an event would not see it.
static void queue_and_await_downloads(void *context) {
  const series *self = context;
  const trip *copy = &self->copy;
  ferry_event *events[MAX_DEPTH];
  size_t depth = self->depth;
  for (size_t i = 0; i < depth; i++) {
    must(ferry_buffer_download_async(copy->buffer, copy->load->stream, &copy->host, 1, NULL, NULL,
                                     NULL, &events[i]));
  }
  for (size_t i = 0; i < depth; i++) {
    must(ferry_event_wait(events[i], FERRY_FOREVER, NULL));
    ferry_event_release(events[i]);
  }
}

static void compare(series *self) {
  const trip *copy = &self->copy;
  stopwatch on_device = {start_timing, stop_timing};
  subject subjects[] = {
      {"raw pinned", queue_raw, self, trip_outcome(copy), &on_device, .in_place = &copy->in_place},
      {"ferry pinned", copy->uploads ? queue_uploads : queue_and_await_downloads, self,
       trip_outcome(copy), &on_device, .in_place = &copy->in_place},
  };
  label name = label_of("%s %s", trip_verb(copy->uploads), cargo_label(copy->load).text);
  measure((trial){name, .bytes = copy->load->bytes, .operations = self->depth}, subjects,
          FY_COUNT_OF(subjects));
}

static void compare_both_ways(rig *on, size_t bytes) {
  cargo *load = cargo_create_array(on, bytes);
  cargo *ballast =
      cargo_create_array(on, bench_settings.quick ? QUICK_HEAD_START_BYTES : HEAD_START_BYTES);
  // On the host platform ferry knows only of the memory that it has locked itself.
  bool is_host = bench_settings.platform == FERRY_PLATFORM_HOST;
  host_memory memory = host_memory_create(on, is_host ? REGISTERED : PINNED, bytes);
  host_memory ballast_memory = host_memory_create(on, PINNED, ballast->bytes);
  trip head_start = trip_from(&ballast_memory, ballast, true);
  series self = {.depth = fy_max(MIN_DEPTH, fy_min(MAX_DEPTH, MAX_QUEUED_BYTES / bytes)),
                 .head_start = is_host ? NULL : &head_start,
                 .start = raw_event_create(on->raw),
                 .end = raw_event_create(on->raw)};
  self.copy = trip_from(&memory, load, true);
  compare(&self);
  self.copy = trip_from(&memory, load, false);
  compare(&self);

  raw_event_destroy(on->raw, self.start);
  raw_event_destroy(on->raw, self.end);
  host_memory_destroy(&ballast_memory);
  host_memory_destroy(&memory);
  cargo_destroy(ballast);
  cargo_destroy(load);
}

void bench_queued(void) {
  static const size_t usual[] = {4 * FY_KIB, 64 * FY_KIB, FY_MIB, 16 * FY_MIB, 512 * FY_MIB};
  size_t count = FY_COUNT_OF(usual);
  note_missing_bus();
  if (bench_settings.platform == FERRY_PLATFORM_HOST) {
    report_note(
        "Here only ferry's copies are queued, and they pay for a hop to the stream's thread.");
    note_copy_threads();
    count--; // The largest would take long, and show nothing more.
  } else {
    report_note("Below 16 KiB ferry stages even pinned memory, and waits for each copy before it "
                "reuses that staging, so those rows of ferry's do not show the link.");
  }
  report_note("A row is one of up to %d copies in a queue. ferry's downloads also include one wait "
              "by the host, since they may end off the stream.",
              MAX_DEPTH);
  rig_for_each_size(choose_sizes(usual, count), compare_both_ways);
}
