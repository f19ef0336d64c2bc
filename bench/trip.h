// One array's way between some host memory and a cargo's buffer, by the raw driver or by ferry.
#ifndef FERRY_BENCH_TRIP_H
#define FERRY_BENCH_TRIP_H

#include "cargo.h"
#include "host_memory.h"

typedef struct trip {
  cargo *load;
  bool uploads;
  ferry_buffer *buffer; // At first the cargo's.
  ferry_view host;
  places in_place;
} trip;

// The first uses the cargo's own memory, which is pageable. The second puts its source in `memory`.
trip trip_from_cargo(cargo *load, bool uploads);
trip trip_from(const host_memory *memory, cargo *load, bool uploads);

// Subjects' `run` functions. The first only queues its copy.
void trip_queue_raw(void *context);
void trip_by_raw(void *context);
void trip_by_ferry(void *context);

outcome trip_outcome(const trip *self);
subject trip_subject(const char *name, void (*run)(void *context), trip *self);

// "upload" or "download".
const char *trip_verb(bool uploads);

#endif
