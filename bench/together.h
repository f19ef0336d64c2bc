// Copies that run at the same time, each on a stream and a thread of its own.
#ifndef FERRY_BENCH_TOGETHER_H
#define FERRY_BENCH_TOGETHER_H

#include "trip.h"

// What one of them moves, and which way.
typedef struct flow {
  cargo *load;
  bool uploads;
  host_memory pinned;
} flow;

flow flow_create(rig *on, size_t bytes, bool uploads);
void flow_destroy(const flow *self);

// Reports the time until the last has ended, and the bytes of them all.
void measure_together(label name, const flow *flows, size_t count);

#endif
