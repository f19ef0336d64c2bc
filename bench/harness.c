#include "harness.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/parallel.h"
#include "counts.h"
#include "cpu_time.h"
#include "report.h"

enum {
  MIN_SAMPLE_NS = 2000, // Shorter runs are timed in batches, or the clock would be most of them.
  TURN_NS = 2000000,
  MAX_SAMPLES_IN_TURN = 200,
  MAX_WARMED_RUN_NS = 50000000, // A longer run gains nothing from what the caches hold.
  MAX_WARMED_BYTES = 128 << 20, // Nor does a larger one.
  SUBJECT_NS = 150000000,
  MIN_ROUNDS = 11,
  MAX_ROUNDS = 100,
  QUICK_ROUNDS = 3,
};

#define HUGE_PAGE_BYTES (2 * FY_MIB)

settings bench_settings;

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)fputs("ferry-bench: ", stderr);
  (void)vfprintf(stderr, format, arguments);
  (void)fputs("\n", stderr);
  va_end(arguments);
  exit(EXIT_FAILURE);
}

void must(ferry_error *error) {
  if (error != NULL) {
    fail("%s", ferry_error_message(error));
  }
}

void *allocate(size_t bytes) {
  void *data = aligned_alloc(FY_CACHE_LINE, fy_align_up(fy_max(bytes, 1), FY_CACHE_LINE));
  if (data == NULL) {
    fail("cannot allocate %zu bytes", bytes);
  }
  return memset(data, 0, bytes);
}

void *reserve_pages(size_t bytes) {
  size_t page_bytes =
      bytes >= 2 * HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : (size_t)sysconf(_SC_PAGESIZE);
  void *data = aligned_alloc(page_bytes, fy_align_up(bytes, page_bytes));
  if (data == NULL) {
    fail("cannot allocate %zu bytes", bytes);
  }
  if (page_bytes == HUGE_PAGE_BYTES) {
    madvise(data, bytes, MADV_HUGEPAGE);
  }
  return data;
}

label label_of(const char *format, ...) {
  label result;
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(result.text, sizeof result.text, format, arguments);
  va_end(arguments);
  return result;
}

label size_label(size_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
  size_t unit = 0;
  for (; bytes >= FY_KIB && bytes % FY_KIB == 0 && unit + 1 < FY_COUNT_OF(units); unit++) {
    bytes /= FY_KIB;
  }
  return label_of("%zu %s", bytes, units[unit]);
}

static void spoil(const outcome *result) {
  uint8_t *actual = result->actual;
  const uint8_t *expected = result->expected;
  size_t i = 0;
  for (uint64_t word; i + sizeof word <= result->bytes; i += sizeof word) {
    memcpy(&word, expected + i, sizeof word);
    word = ~word;
    memcpy(actual + i, &word, sizeof word);
  }
  for (; i < result->bytes; i++) {
    actual[i] = (uint8_t)~expected[i];
  }
  if (result->push != NULL) {
    result->push(result->context);
  }
  if (result->on_check != NULL) {
    result->on_check(true);
  }
}

static bool is_right(const outcome *result) {
  if (result->on_check != NULL) {
    result->on_check(false);
  }
  if (result->pull != NULL) {
    result->pull(result->context);
  }
  return memcmp(result->actual, result->expected, result->bytes) == 0;
}

static void check(const trial *job, const subject *who) {
  for (const outcome *result = &who->outcome; result != NULL; result = result->next) {
    if (!is_right(result)) {
      fail("%s gave wrong bytes for %s", who->name, job->name.text);
    }
  }
}

static int64_t time_runs_by_stopwatch(const subject *who, size_t runs) {
  int64_t ns = 0;
  for (size_t i = 0; i < runs; i++) {
    who->stopwatch->start(who->context);
    who->run(who->context);
    ns += who->stopwatch->stop(who->context);
  }
  return ns;
}

static int64_t time_runs(const subject *who, size_t runs) {
  if (who->stopwatch != NULL) {
    return time_runs_by_stopwatch(who, runs);
  }
  int64_t start = fy_now_ns();
  for (size_t i = 0; i < runs; i++) {
    who->run(who->context);
  }
  return fy_now_ns() - start;
}

// The first run fills pools and starts threads, so it is the second that shows the steady state.
static void warm_up(const subject *who) {
  fy_parallel_set_threads(who->threads);
  time_runs(who, 1);
  for (const outcome *result = &who->outcome; result != NULL; result = result->next) {
    spoil(result);
  }
}

typedef struct samples {
  size_t batch;
  bool warms;
  size_t count;
  int64_t cpu_ns;
  double ns[MAX_ROUNDS * MAX_SAMPLES_IN_TURN];
} samples;

// It takes a few tries, so that an interruption does not pass for a long run.
static bool fills_sample(const subject *who, size_t runs) {
  for (int tries = 0; tries < 3; tries++) {
    if (time_runs(who, runs) < MIN_SAMPLE_NS) {
      return false;
    }
  }
  return true;
}

static void calibrate(const trial *job, const subject *who, samples *taken) {
  warm_up(who);
  taken->warms = time_runs(who, 1) <= MAX_WARMED_RUN_NS && job->bytes <= MAX_WARMED_BYTES;
  check(job, who);
  taken->batch = 1;
  while (taken->warms && !fills_sample(who, taken->batch)) {
    taken->batch *= 2;
  }
}

// An untimed run comes first, so that no subject pays for what another left in the caches.
static void take_turn(const subject *who, samples *taken) {
  fy_parallel_set_threads(who->threads);
  if (taken->warms) {
    time_runs(who, 1);
  }
  cpu_meter meter = cpu_meter_start();
  int64_t end = fy_now_ns() + TURN_NS;
  for (size_t i = 0; i == 0 || (i < MAX_SAMPLES_IN_TURN && fy_now_ns() < end); i++) {
    int64_t ns = time_runs(who, taken->batch);
    taken->ns[taken->count++] = (double)ns / (double)taken->batch;
  }
  taken->cpu_ns += cpu_meter_stop(meter);
}

static bool wants_round(const trial *job, size_t round, int64_t ns_for_each_subject) {
  if (bench_settings.quick) {
    return round < QUICK_ROUNDS;
  }
  return round < MAX_ROUNDS &&
         (round < fy_max(job->min_rounds, MIN_ROUNDS) || ns_for_each_subject < SUBJECT_NS);
}

static int compare_doubles(const void *a, const void *b) {
  double left = *(const double *)a;
  double right = *(const double *)b;
  return (left > right) - (left < right);
}

static void summarize(const trial *job, subject *who, samples *taken) {
  double operations = (double)fy_max(job->operations, 1);
  qsort(taken->ns, taken->count, sizeof taken->ns[0], compare_doubles);
  who->median_ns = taken->ns[taken->count / 2] / operations;
  who->p99_ns = taken->ns[taken->count * 99 / 100] / operations;
  if (who->stopwatch == NULL) {
    who->cpu_ns = (double)taken->cpu_ns / (double)(taken->count * taken->batch) / operations;
  }
  report_times(job, who);
}

static void time_in_turns(const trial *job, subject **subjects, size_t count) {
  samples *taken = allocate(count * sizeof *taken);
  for (size_t i = 0; i < count; i++) {
    calibrate(job, subjects[i], &taken[i]);
  }
  int64_t start = fy_now_ns();
  for (size_t round = 0; wants_round(job, round, (fy_now_ns() - start) / (int64_t)count); round++) {
    for (size_t turn = 0; turn < count; turn++) {
      size_t i = (round + turn) % count;
      take_turn(subjects[i], &taken[i]);
    }
  }
  for (size_t i = 0; i < count; i++) {
    summarize(job, subjects[i], &taken[i]);
  }
  free(taken);
}

static void count_each(const trial *job, subject **subjects, size_t count) {
  for (size_t i = 0; i < count; i++) {
    warm_up(subjects[i]);
    counts counted = count_run(job, subjects[i]);
    check(job, subjects[i]);
    report_counts(job, subjects[i], &counted);
  }
}

void measure(trial job, subject *subjects, size_t count) {
  subject **present = allocate(count * sizeof *present);
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    if (subjects[i].run != NULL) {
      present[kept++] = &subjects[i];
    }
  }
  if (platform_is_standin()) {
    count_each(&job, present, kept);
  } else if (kept > 0) {
    time_in_turns(&job, present, kept);
  }
  fy_parallel_set_threads(0);
  free(present);
}

double speedup(const subject *ferry, const subject *peer) {
  return ferry->median_ns > 0 ? peer->median_ns / ferry->median_ns : 0;
}
