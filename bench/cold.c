// Transfers whose host memory is in no cache, as a loader's next batch is, and downloads into pages
// that have never been touched, as a new array's are. The other benchmarks reuse one buffer.
#include <string.h>
#include <sys/mman.h>

#include "benchmarks.h"
#include "hardware.h"
#include "report.h"
#include "trip.h"

enum {
  MIN_RING_BYTES = 256 << 20,
  CACHES_IN_RING = 4,
  // Far enough apart that reading one slot does not prefetch the next.
  SLOT_GAP_BYTES = 8 << 10,
};

// Memory many times the size of the caches, in slots that each hold the source. The subjects that
// share a ring take its slots in turn.
typedef struct ring {
  host_memory memory;
  size_t stride;
  size_t slots;
  size_t next;
  trip trip;
} ring;

static size_t ring_bytes(void) {
  return bench_settings.quick || platform_is_standin()
             ? FY_MIB
             : fy_max(MIN_RING_BYTES, CACHES_IN_RING * last_level_cache_bytes());
}

static uint8_t *slot_at(const ring *self, size_t index) {
  return self->memory.data + index % self->slots * self->stride;
}

static ring ring_create(cargo *load, memory_kind kind) {
  ring self = {.stride = fy_align_up(load->bytes, SLOT_GAP_BYTES) + SLOT_GAP_BYTES};
  self.slots = ring_bytes() / self.stride + 2;
  self.memory = host_memory_create(load->rig, kind, self.slots * self.stride);
  self.trip = trip_from(&self.memory, load, true);
  for (size_t i = 1; i < self.slots; i++) {
    memcpy(slot_at(&self, i), load->source, load->bytes);
  }
  return self;
}

static trip *advance(ring *self) {
  self->trip.host.data = slot_at(self, self->next++);
  return &self->trip;
}

static void go_round_by_raw(void *self) {
  trip_by_raw(advance(self));
}

static void go_round_by_ferry(void *self) {
  trip_by_ferry(advance(self));
}

static void push_next_slot(void *context) {
  const ring *self = context;
  memcpy(slot_at(self, self->next), self->trip.load->destination, self->trip.load->bytes);
}

static void pull_last_slot(void *context) {
  const ring *self = context;
  memcpy(self->trip.load->destination, self->trip.host.data, self->trip.load->bytes);
}

static subject ring_subject(const char *name, void (*run)(void *), ring *self) {
  outcome result = cargo_on_device(self->trip.load);
  if (!self->trip.uploads) {
    result.push = push_next_slot;
    result.pull = pull_last_slot;
    result.context = self;
  }
  return (subject){name, run, self, result, .in_place = &self->trip.in_place};
}

static void compare_uncached(ring *pinned, ring *pageable, bool uploads) {
  const cargo *load = pinned->trip.load;
  pinned->trip.uploads = pageable->trip.uploads = uploads;
  subject subjects[] = {
      ring_subject("raw pinned", go_round_by_raw, pinned),
      ring_subject("raw pageable", go_round_by_raw, pageable),
      ring_subject("ferry pinned", go_round_by_ferry, pinned),
      ring_subject("ferry pageable", go_round_by_ferry, pageable),
  };
  label name = label_of("%s %s", trip_verb(uploads), cargo_label(load).text);
  measure((trial){name, .bytes = load->bytes}, subjects, FY_COUNT_OF(subjects));
}

static trip *drop_pages(trip *self) {
  if (madvise(self->host.data, self->load->bytes, MADV_DONTNEED) != 0) {
    fail("cannot give pages back to the system");
  }
  return self;
}

static void fill_new_pages_by_raw(void *self) {
  trip_by_raw(drop_pages(self));
}

static void fill_new_pages_by_ferry(void *self) {
  trip_by_ferry(drop_pages(self));
}

static void compare_new_pages(cargo *load) {
  host_memory memory = host_memory_create(load->rig, PAGEABLE, load->bytes);
  trip down = trip_from(&memory, load, false);
  subject subjects[] = {
      trip_subject("raw pageable", fill_new_pages_by_raw, &down),
      trip_subject("ferry pageable", fill_new_pages_by_ferry, &down),
  };
  label name = label_of("download %s to new pages", cargo_label(load).text);
  measure((trial){name, .bytes = load->bytes}, subjects, FY_COUNT_OF(subjects));
  host_memory_destroy(&memory);
}

static void compare(rig *on, size_t bytes) {
  cargo *load = cargo_create_array(on, bytes);
  ring pinned = ring_create(load, PINNED);
  ring pageable = ring_create(load, PAGEABLE);
  compare_uncached(&pinned, &pageable, true);
  compare_uncached(&pinned, &pageable, false);
  host_memory_destroy(&pinned.memory);
  host_memory_destroy(&pageable.memory);
  compare_new_pages(load);
  cargo_destroy(load);
}

void bench_cold(void) {
  static const size_t usual[] = {64 * FY_KIB, FY_MIB, 16 * FY_MIB};
  note_missing_bus();
  note_copy_threads();
  report_note(
      "Each copy has the next buffer in a ring of %s or more. A row with new pages includes "
      "giving the old ones back.",
      size_label(ring_bytes()).text);
  rig_for_each_size(choose_sizes(usual, FY_COUNT_OF(usual)), compare);
}
