// The CPU time that all the process's threads spend between two moments.
#ifndef FERRY_BENCH_CPU_TIME_H
#define FERRY_BENCH_CPU_TIME_H

#include <stdint.h>

typedef struct cpu_meter {
  int64_t own_ns;
  int64_t others_ns;
} cpu_meter;

// One thread makes both calls, whose own cost is left out.
cpu_meter cpu_meter_start(void);
int64_t cpu_meter_stop(cpu_meter started);

#endif
