#include "together.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/numa.h"

enum {
  // Each thread repeats a smaller copy up to these, so that waking it is little of a run.
  RUN_BYTES = 32 << 20,
  MAX_REPEATS = 64,
  QUICK_REPEATS = 2,
};

typedef struct way {
  const char *name;
  void (*step)(void *trip);
  memory_kind memory;
} way;

static const way ways[] = {
    {"raw pinned", trip_by_raw, PINNED},
    {"raw pageable", trip_by_raw, PAGEABLE},
    {"ferry pinned", trip_by_ferry, PINNED},
    {"ferry pageable", trip_by_ferry, PAGEABLE},
};

typedef struct crew {
  pthread_barrier_t barrier; // Passed at the start of a run and at its end.
  const way *way;            // Null: there are no more runs.
  size_t repeats;
} crew;

typedef struct member {
  crew *crew;
  pthread_t thread;
  trip trips[MEMORY_KINDS];
  outcome outcomes[MEMORY_KINDS];
} member;

typedef struct order {
  crew *crew;
  const way *way;
} order;

flow flow_create(rig *on, size_t bytes, bool uploads) {
  return (flow){cargo_create_array(on, bytes), uploads, host_memory_create(on, PINNED, bytes)};
}

void flow_destroy(const flow *self) {
  host_memory_destroy(&self->pinned);
  cargo_destroy(self->load);
}

static void *work(void *context) {
  member *self = context;
  crew *all = self->crew;
  const rig *on = self->trips[PINNED].load->rig;
  fy_numa_run_near(ferry_device_numa_node(on->device));
  for (pthread_barrier_wait(&all->barrier); all->way != NULL; pthread_barrier_wait(&all->barrier)) {
    for (size_t i = 0; i < all->repeats; i++) {
      all->way->step(&self->trips[all->way->memory]);
    }
    pthread_barrier_wait(&all->barrier);
  }
  raw_leave(on->raw);
  return NULL;
}

static void run_together(void *context) {
  const order *self = context;
  self->crew->way = self->way;
  pthread_barrier_wait(&self->crew->barrier);
  pthread_barrier_wait(&self->crew->barrier);
}

// Its outcomes and its pinned memory lead on to those of `next`, which may be null.
static void start_member(member *self, crew *all, const flow *part, const member *next) {
  self->crew = all;
  self->trips[PINNED] = trip_from(&part->pinned, part->load, part->uploads);
  self->trips[PAGEABLE] = trip_from_cargo(part->load, part->uploads);
  self->outcomes[PINNED] = trip_outcome(&self->trips[PINNED]);
  self->outcomes[PAGEABLE] = trip_outcome(&self->trips[PAGEABLE]);
  if (next != NULL) {
    self->trips[PINNED].in_place.next = &next->trips[PINNED].in_place;
    self->outcomes[PINNED].next = &next->outcomes[PINNED];
    self->outcomes[PAGEABLE].next = &next->outcomes[PAGEABLE];
  }
  if (pthread_create(&self->thread, NULL, work, self) != 0) {
    fail("cannot start a thread");
  }
}

void measure_together(label name, const flow *flows, size_t count) {
  size_t bytes = flows->load->bytes;
  crew all = {.repeats = fy_max(1, fy_min(RUN_BYTES / bytes,
                                          bench_settings.quick ? QUICK_REPEATS : MAX_REPEATS))};
  if (pthread_barrier_init(&all.barrier, NULL, (unsigned)count + 1) != 0) {
    fail("cannot make a barrier for %zu threads", count);
  }
  member *members = allocate(count * sizeof *members);
  for (size_t i = 0; i < count; i++) {
    start_member(&members[i], &all, &flows[i], i + 1 < count ? &members[i + 1] : NULL);
  }

  order orders[FY_COUNT_OF(ways)];
  subject subjects[FY_COUNT_OF(ways)];
  for (size_t i = 0; i < FY_COUNT_OF(ways); i++) {
    orders[i] = (order){&all, &ways[i]};
    subjects[i] =
        (subject){ways[i].name, run_together, &orders[i], members->outcomes[ways[i].memory],
                  .in_place = &members->trips[ways[i].memory].in_place};
  }
  measure((trial){name, .bytes = count * bytes, .operations = all.repeats}, subjects,
          FY_COUNT_OF(subjects));

  all.way = NULL;
  pthread_barrier_wait(&all.barrier);
  for (size_t i = 0; i < count; i++) {
    pthread_join(members[i].thread, NULL);
  }
  pthread_barrier_destroy(&all.barrier);
  free(members);
}
