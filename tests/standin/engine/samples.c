// Checksums and fills of bounded cost: a range above its budget is touched only in evenly spaced
// windows, the first and last at its ends.
#include <string.h>

#include "standin/engine/state.h"

#define WINDOWS 64
#define WATCH_BUDGET_BYTES ((size_t)32 << 10)
#define DIRT_BUDGET_BYTES ((size_t)1 << 20)

typedef struct windows {
  size_t count;
  size_t bytes;
  size_t last_offset;
} windows;

static windows choose_windows(size_t bytes, size_t budget) {
  return bytes <= budget ? (windows){1, bytes, 0}
                         : (windows){WINDOWS, budget / WINDOWS, bytes - budget / WINDOWS};
}

static size_t window_offset(windows chosen, size_t index) {
  return chosen.last_offset * index / (WINDOWS - 1);
}

// One to one in the sum and in the word, so a change to any single word always shows.
static uint64_t absorb(uint64_t sum, uint64_t word) {
  return ((sum << 23 | sum >> 41) ^ word) * UINT64_C(0x9E3779B97F4A7C15);
}

uint64_t sample_checksum(const char *data, size_t bytes) {
  windows chosen = choose_windows(bytes, WATCH_BUDGET_BYTES);
  uint64_t sum = 0;
  for (size_t i = 0; i < chosen.count; i++) {
    const char *next = data + window_offset(chosen, i);
    const char *end = next + chosen.bytes;
    for (uint64_t word; (size_t)(end - next) >= sizeof word; next += sizeof word) {
      memcpy(&word, next, sizeof word);
      sum = absorb(sum, word);
    }
    while (next < end) {
      sum = absorb(sum, (unsigned char)*next++);
    }
  }
  return sum;
}

static void fill(char *data, windows chosen, int value) {
  for (size_t i = 0; i < chosen.count; i++) {
    memset(data + window_offset(chosen, i), value, chosen.bytes);
  }
}

void sample_poison(char *data, size_t bytes) {
  fill(data, choose_windows(bytes, WATCH_BUDGET_BYTES), STANDIN_POISON);
}

void sample_dirty(char *data, size_t bytes) {
  fill(data, choose_windows(bytes, DIRT_BUDGET_BYTES), STANDIN_DIRT);
}
