// What a test can read back: counters, the log and violations.
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "standin/engine/state.h"

static standin_entry entries[STANDIN_LOG_ENTRIES];
static size_t entry_count;
static standin_violation violations[32];
static size_t violation_count;
static bool verdict_given;

static size_t smaller(size_t a, size_t b) {
  return a < b ? a : b;
}

void report_clear_counters(void) {
  counters_clear();
  hardware_clear_peaks();
  entry_count = 0;
  engine.usage.peak_pinned_bytes = engine.usage.pinned_bytes;
}

void report_log(standin_happening what, const stream *where, const transfer *copy) {
  standin_entry *entry = &entries[entry_count++ % STANDIN_LOG_ENTRIES];
  *entry = (standin_entry){
      .what = what, .stream = stream_handle(where), .copies_pending = engine.copies_pending};
  if (copy != NULL) {
    entry->direction = copy->direction;
    entry->destination = (const void *)copy->to.address;
    entry->source = (const void *)copy->from.address;
    entry->bytes = copy->to.bytes;
    entry->bytes_ahead = what == STANDIN_COPY_QUEUED ? hardware_backlog(where, copy) : 0;
  }
}

size_t report_read_log(standin_entry *out_entries, size_t capacity) {
  size_t count = smaller(capacity, smaller(entry_count, STANDIN_LOG_ENTRIES));
  for (size_t i = 0; i < count; i++) {
    out_entries[i] = entries[(entry_count - count + i) % STANDIN_LOG_ENTRIES];
  }
  return count;
}

int misuse(int status, standin_misuse kind, const char *format, ...) {
  if (caller_is_excused(kind)) {
    return status;
  }
  standin_violation violation = {.misuse = kind};
  size_t prefix = (size_t)snprintf(violation.message, sizeof violation.message, "%s: ", self.call);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(violation.message + prefix, sizeof violation.message - prefix, format, arguments);
  va_end(arguments);
  if (violation_count < COUNT_OF(violations)) {
    violations[violation_count] = violation;
  }
  violation_count++;
  if (verdict_given) {
    report_verdict();
  }
  return status;
}

size_t report_take_violations(standin_violation *out_violations, size_t capacity) {
  process_collect_forked_calls();
  size_t count = violation_count;
  for (size_t i = 0; i < smaller(capacity, smaller(count, COUNT_OF(violations))); i++) {
    out_violations[i] = violations[i];
  }
  violation_count = 0;
  return count;
}

void report_leaks(void) {
  const standin_usage *left = &engine.usage;
  if (left->context_retains > 0) {
    misuse(OK, STANDIN_UNBALANCED_RETAIN, "%" PRIu64 " context retains were never released",
           left->context_retains);
  }
  if (left->streams + left->events + left->device_blocks + left->pinned_blocks > 0) {
    misuse(OK, STANDIN_LEAK,
           "%" PRIu64 " streams, %" PRIu64 " events, %" PRIu64 " device blocks and %" PRIu64
           " pinned blocks are left",
           left->streams, left->events, left->device_blocks, left->pinned_blocks);
  }
}

void report_verdict(void) {
  verdict_given = false;
  process_collect_forked_calls();
  verdict_given = true;
  for (size_t i = 0; i < smaller(violation_count, COUNT_OF(violations)); i++) {
    (void)fprintf(stderr, "stand-in driver: %s\n", violations[i].message);
  }
  if (violation_count > 0) {
    die("%zu violations on %s with seed %" PRIu64, violation_count, engine.personality.name,
        engine.settings.seed);
  }
}
