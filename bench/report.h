// Prints a benchmark's results as they come: a table, or a JSON document.
#ifndef FERRY_BENCH_REPORT_H
#define FERRY_BENCH_REPORT_H

#include "counts.h"

void report_begin(const char *benchmark, const char *summary);
void report_end(void);

void report_times(const trial *job, const subject *who);
void report_counts(const trial *job, const subject *who, const counts *counted);

// Something that a reader of the figures must know. Saying it twice prints it once.
FY_PRINTF(1) void report_note(const char *format, ...);

// Targets for ferry's speed over the peer's, and for its cost over the peer's. A ratio of zero is
// one that was not measured, and is left out.
void target_at_least(label name, const char *peer, double ratio, double target);
void target_at_most(label name, const char *peer, double ratio, double target);

#endif
