// What a run asks of a stand-in driver. Its speed there would say nothing about a GPU's.
#ifndef FERRY_BENCH_COUNTS_H
#define FERRY_BENCH_COUNTS_H

#include "harness.h"

// Each is for one operation.
typedef struct counts {
  double calls;
  double submissions; // Calls that queued copies.
  double copies;      // Each member of a batch is one.
  double waits;
  double program_waits; // Those of the waits that hold up a running program.
  double allocations;
  double bus_bytes;
  double host_copied_bytes; // By the subject or, with pageable memory, by the driver.
} counts;

bool platform_is_standin(void);

counts count_run(const trial *job, const subject *who);

// Runs a step that a compiled program would take, such as the device end of a feed.
void as_program(void (*step)(void *context), void *context);

#endif
