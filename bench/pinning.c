// What it costs to get pinned memory and to give it back, and whether registering a buffer pays if
// it is uploaded only once.
#include "benchmarks.h"
#include "report.h"
#include "trip.h"

typedef struct pinning {
  const rig *rig;
  size_t bytes;
  trip upload;        // From pageable memory.
  uint8_t was_pinned; // In the last run.
} pinning;

static void allocate_raw(void *context) {
  pinning *self = context;
  void *data = raw_allocate_pinned(self->rig->raw, self->bytes);
  self->was_pinned = data != NULL;
  if (data != NULL) {
    raw_free_pinned(self->rig->raw, data, self->bytes);
  }
}

static void take_from_pool(void *context) {
  pinning *self = context;
  ferry_block *block;
  must(ferry_pinned_acquire(self->rig->manager, self->bytes, &block));
  self->was_pinned = ferry_block_is_pinned(block);
  ferry_block_release(block);
}

static void grow_and_trim_pool(void *context) {
  const pinning *self = context;
  take_from_pool(context);
  must(ferry_manager_trim(self->rig->manager));
}

// `use` may be null.
static void register_raw_around(pinning *self, void (*use)(void *trip)) {
  self->was_pinned = raw_register(self->rig->raw, self->upload.host.data, self->bytes);
  if (use != NULL) {
    use(&self->upload);
  }
  if (self->was_pinned) {
    raw_unregister(self->rig->raw, self->upload.host.data, self->bytes);
  }
}

static void register_by_ferry_around(pinning *self, void (*use)(void *trip)) {
  ferry_registration *registration;
  must(
      ferry_pinned_register(self->rig->device, self->upload.host.data, self->bytes, &registration));
  self->was_pinned = rig_pool_stats(self->rig).registered_bytes >= self->bytes;
  if (use != NULL) {
    use(&self->upload);
  }
  must(ferry_pinned_unregister(registration));
}

static void register_raw(void *self) {
  register_raw_around(self, NULL);
}

static void register_by_ferry(void *self) {
  register_by_ferry_around(self, NULL);
}

static void register_and_upload_raw(void *self) {
  register_raw_around(self, trip_by_raw);
}

static void register_and_upload_by_ferry(void *self) {
  register_by_ferry_around(self, trip_by_ferry);
}

static outcome that_it_pinned(pinning *self) {
  static const uint8_t yes = 1;
  return (outcome){&self->was_pinned, &yes, .bytes = sizeof yes};
}

static trial trial_of(const char *job, const pinning *self) {
  return (trial){label_of("%s %s", job, size_label(self->bytes).text), .bytes = self->bytes};
}

static void compare_allocations(pinning *self) {
  subject subjects[] = {
      {"raw", allocate_raw, self, .outcome = that_it_pinned(self)},
      {"ferry, empty pool", grow_and_trim_pool, self, .outcome = that_it_pinned(self)},
  };
  measure(trial_of("allocate and free", self), subjects, FY_COUNT_OF(subjects));

  // It pins no bytes, so it has no rate.
  subject pooled = {"ferry, warm pool", take_from_pool, self, .outcome = that_it_pinned(self)};
  measure((trial){.name = trial_of("reuse", self).name}, &pooled, 1);
  must(ferry_manager_trim(self->rig->manager));
}

static void compare_registrations(pinning *self) {
  subject alone[] = {
      {"raw", register_raw, self, .outcome = that_it_pinned(self)},
      {"ferry", register_by_ferry, self, .outcome = that_it_pinned(self)},
  };
  measure(trial_of("register and unregister", self), alone, FY_COUNT_OF(alone));

  outcome arrived = trip_outcome(&self->upload);
  places registered = {1, .each = {{self->upload.host.data, self->bytes}}};
  subject with_upload[] = {
      {"raw, registering", register_and_upload_raw, self, arrived, .in_place = &registered},
      trip_subject("raw pageable", trip_by_raw, &self->upload),
      {"ferry, registering", register_and_upload_by_ferry, self, arrived, .in_place = &registered},
      trip_subject("ferry pageable", trip_by_ferry, &self->upload),
  };
  measure(trial_of("upload once", self), with_upload, FY_COUNT_OF(with_upload));
}

// At once there can be a registered range and the staging of a pageable upload.
static bool can_pin_enough(const rig *on, size_t bytes) {
  size_t most = 2 * fy_max(bytes + bytes / 8, 4 * FY_MIB);
  void *data = raw_allocate_pinned(on->raw, most);
  if (data != NULL) {
    raw_free_pinned(on->raw, data, most);
  }
  return data != NULL && most / 2 <= rig_pool_stats(on).limit_bytes;
}

static void compare(rig *on, size_t bytes) {
  if (!can_pin_enough(on, bytes)) {
    report_note("%s is left out, since too little memory can be pinned (see ulimit -l).",
                size_label(bytes).text);
    return;
  }
  cargo *load = cargo_create_array(on, bytes);
  host_memory memory = host_memory_create(on, PAGEABLE, bytes);
  pinning self = {on, bytes, .upload = trip_from(&memory, load, true)};
  compare_allocations(&self);
  compare_registrations(&self);
  host_memory_destroy(&memory);
  cargo_destroy(load);
}

void bench_pinning(void) {
  static const size_t usual[] = {FY_MIB, 16 * FY_MIB, 128 * FY_MIB};
  note_missing_bus();
  note_copy_threads();
  rig_for_each_size(choose_sizes(usual, FY_COUNT_OF(usual)), compare);
}
