// The harness: it runs the subjects of a trial in turns, checks what each one wrote, and reports.
// Any failure ends the program, since no figure after it could be trusted.
#ifndef FERRY_BENCH_HARNESS_H
#define FERRY_BENCH_HARNESS_H

#include "base/error.h"
#include "base/numbers.h"
#include "ferry/ferry.h"
#include "sizes.h"

typedef struct settings {
  bool quick; // Small sizes and few samples.
  bool json;
  ferry_platform platform;
  int32_t device;
  size_list sizes; // Empty: each benchmark's usual ones.
} settings;

extern settings bench_settings;

_Noreturn FY_PRINTF(1) void fail(const char *format, ...);
void must(ferry_error *error);

// Ordinary memory, aligned to a cache line and zeroed. Give it back with free.
void *allocate(size_t bytes);

// Whole pages that nothing has touched, and huge ones where they fit, as NumPy asks for. Give them
// back with free.
void *reserve_pages(size_t bytes);

typedef struct label {
  char text[96];
} label;

FY_PRINTF(1) label label_of(const char *format, ...);
label size_label(size_t bytes);

// What a run must leave behind. `actual` is spoiled before the run and compared after it.
typedef struct outcome {
  void *actual;
  const void *expected;
  size_t bytes;
  // For a run that writes somewhere else, such as a device: these copy `actual` there and back.
  void (*push)(void *context);
  void (*pull)(void *context);
  void *context;
  void (*on_check)(bool is_checked); // Told before and after the run that is checked.
  const struct outcome *next;        // What else the run must leave behind.
} outcome;

// The pinned memory in which a caller has its data.
typedef struct places {
  size_t count;
  struct place {
    const void *data;
    size_t bytes;
  } each[2];
  const struct places *next;
} places;

// A clock other than the host's. Both get the subject's context, and `stop` waits for the job.
typedef struct stopwatch {
  void (*start)(void *context);
  int64_t (*stop)(void *context);
} stopwatch;

// One way to do a trial's job.
typedef struct subject {
  const char *name;
  void (*run)(void *context); // Returns when the job is complete. Null: the subject is left out.
  void *context;
  outcome outcome;
  const stopwatch *stopwatch; // With one, `run` need only queue the job.
  size_t threads;             // How many ferry may copy with. Zero: its default.
  size_t peak_bytes;          // The memory that it needs, if the benchmark has measured that.

  // For counting. A byte that crosses the bus is taken to be copied once on the host, unless the
  // bus reaches it where the caller has it. `temporary_bytes` are a run's copies besides those.
  const places *in_place;
  size_t temporary_bytes;

  double median_ns; // Set by `measure`, unless it counts.
  double p99_ns;
  double cpu_ns; // The mean, of all threads together. Zero with a stopwatch.
} subject;

typedef struct trial {
  label name;
  size_t bytes;      // Of one operation.
  size_t operations; // In one run. Zero: one.
  size_t min_rounds; // For a ratio that must be finer than usual. Zero: the usual few.
} trial;

// Reports a row for each subject. On a stand-in driver they are counted and never timed.
void measure(trial job, subject *subjects, size_t count);

// How many times as fast as `peer` it was. Zero if either was not timed.
double speedup(const subject *ferry, const subject *peer);

#endif
