// Acquiring small blocks, using each, and releasing them.
#include <stdlib.h>

#include "benchmarks.h"
#include "report.h"
#include "rig.h"

enum {
  BLOCKS_IN_RUN = 1024,
  MAX_HELD = 32,
};

// Each block gets a number and gives it back just before its release, so blocks that overlap show.
typedef struct churn {
  ferry_manager *manager;
  size_t bytes;
  size_t held; // At once.
  size_t numbers[BLOCKS_IN_RUN];
} churn;

static void churn_pool(void *context) {
  churn *self = context;
  size_t held = self->held;
  ferry_block *blocks[MAX_HELD];
  size_t *data[MAX_HELD];
  for (size_t first = 0; first < BLOCKS_IN_RUN; first += held) {
    for (size_t i = 0; i < held; i++) {
      ferry_error *error = ferry_pinned_acquire(self->manager, self->bytes, &blocks[i]);
      if (error != NULL) {
        must(error);
      }
      data[i] = ferry_block_data(blocks[i]);
      *data[i] = first + i;
    }
    for (size_t i = 0; i < held; i++) {
      self->numbers[first + i] = *data[i];
      ferry_block_release(blocks[i]);
    }
  }
}

static void churn_heap(void *context) {
  churn *self = context;
  size_t held = self->held;
  size_t *data[MAX_HELD];
  for (size_t first = 0; first < BLOCKS_IN_RUN; first += held) {
    for (size_t i = 0; i < held; i++) {
      data[i] = malloc(self->bytes);
      if (data[i] == NULL) {
        fail("out of memory");
      }
      *data[i] = first + i;
    }
    for (size_t i = 0; i < held; i++) {
      self->numbers[first + i] = *data[i];
      free(data[i]);
    }
  }
}

static void compare(const rig *host, size_t bytes, size_t held) {
  churn job = {.manager = host->manager, .bytes = bytes, .held = held};
  size_t expected[BLOCKS_IN_RUN];
  for (size_t i = 0; i < BLOCKS_IN_RUN; i++) {
    expected[i] = i;
  }
  outcome result = {job.numbers, expected, .bytes = sizeof expected};
  subject subjects[] = {
      {"ferry", churn_pool, &job, .outcome = result},
      {"malloc", churn_heap, &job, .outcome = result},
  };
  label name = label_of("%s, %zu at a time", size_label(bytes).text, held);
  measure((trial){name, .operations = BLOCKS_IN_RUN}, subjects, FY_COUNT_OF(subjects));
  target_at_most(name, "malloc", speedup(&subjects[1], &subjects[0]), 3);
}

void bench_pool(void) {
  static const size_t sizes[] = {64, 512, 4 * FY_KIB};
  rig *host = rig_open(FERRY_PLATFORM_HOST, NULL);
  for (size_t i = 0; i < FY_COUNT_OF(sizes); i++) {
    compare(host, sizes[i], 1);
    compare(host, sizes[i], MAX_HELD);
  }
  if (rig_pool_stats(host).fallbacks > 0) {
    report_note("The pool could not lock memory (see ulimit -l), so this is its fallback.");
  }
  rig_close(host);
}
