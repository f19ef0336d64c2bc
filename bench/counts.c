#include "counts.h"

#include <stdlib.h>

#include "standin/standin.h"

static const standin_controls *counter; // Null except during a counted run.
static uint64_t program_waits;

bool platform_is_standin(void) {
  return bench_settings.platform != FERRY_PLATFORM_HOST && standin_open() != NULL;
}

static uint64_t overlap(const void *data, size_t bytes, const struct place *with) {
  size_t start = fy_max((uintptr_t)data, (uintptr_t)with->data);
  size_t end = fy_min((uintptr_t)data + bytes, (uintptr_t)with->data + with->bytes);
  return start < end ? end - start : 0;
}

static uint64_t bytes_in(const places *all, const void *data, size_t bytes) {
  uint64_t sum = 0;
  for (; all != NULL; all = all->next) {
    for (size_t i = 0; i < all->count; i++) {
      sum += overlap(data, bytes, &all->each[i]);
    }
  }
  return sum;
}

// The bytes that crossed the bus straight from or to the caller's memory.
static uint64_t direct_bytes(const standin_controls *standin, const places *in_place) {
  standin_entry *log = allocate(STANDIN_LOG_ENTRIES * sizeof *log);
  size_t entries = standin->read_log(log, STANDIN_LOG_ENTRIES);
  uint64_t direct = 0;
  for (const standin_entry *entry = log; entry < log + entries; entry++) {
    const void *host =
        entry->direction == STANDIN_HOST_TO_DEVICE ? entry->source : entry->destination;
    direct += entry->what == STANDIN_COPY_QUEUED ? bytes_in(in_place, host, entry->bytes) : 0;
  }
  free(log);
  return direct;
}

void as_program(void (*step)(void *context), void *context) {
  uint64_t before = counter != NULL ? counter->thread_counters().host_waits : 0;
  step(context);
  if (counter != NULL) {
    program_waits += counter->thread_counters().host_waits - before;
  }
}

counts count_run(const trial *job, const subject *who) {
  const standin_controls *standin = standin_open();
  if (who->stopwatch != NULL) {
    who->stopwatch->start(who->context);
  }
  standin->clear_counters();
  counter = standin;
  program_waits = 0;
  who->run(who->context);
  counter = NULL;
  if (who->stopwatch != NULL) {
    who->stopwatch->stop(who->context);
  }
  standin_counters all = standin->counters();
  uint64_t bus = all.bytes[STANDIN_HOST_TO_DEVICE] + all.bytes[STANDIN_DEVICE_TO_HOST];
  uint64_t direct = who->in_place != NULL ? direct_bytes(standin, who->in_place) : 0;
  double operations = (double)fy_max(job->operations, 1);
  return (counts){
      .calls = (double)all.calls / operations,
      .submissions = (double)all.copy_submissions / operations,
      .copies = (double)all.copies / operations,
      .waits = (double)all.host_waits / operations,
      .program_waits = (double)program_waits / operations,
      .allocations = (double)(all.device_allocations + all.pinned_allocations) / operations,
      .bus_bytes = (double)bus / operations,
      .host_copied_bytes = (double)(bus - direct + who->temporary_bytes) / operations,
  };
}
