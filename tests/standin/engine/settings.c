// The settings, and the random sequence that they seed.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "standin/engine/state.h"

static uint64_t random_state;

static uint64_t read_number(const char *variable, uint64_t fallback) {
  const char *text = getenv(variable);
  if (text == NULL || *text == '\0') {
    return fallback;
  }
  char *end;
  uint64_t number = strtoull(text, &end, 0);
  if (!isdigit((unsigned char)*text) || *end != '\0') {
    die("%s is \"%s\", which is not a number", variable, text);
  }
  return number;
}

// The first word is the default.
static unsigned read_choice(const char *variable, const char *const words[3]) {
  const char *text = getenv(variable);
  for (unsigned i = 0; i < 3; i++) {
    if (text == NULL || *text == '\0' || strcmp(text, words[i]) == 0) {
      return i;
    }
  }
  die("%s is \"%s\", not %s, %s or %s", variable, text, words[0], words[1], words[2]);
}

standin_settings settings_from_environment(void) {
  static const char *const schedules[] = {"late", "eager", "random"};
  static const char *const pageable[] = {"sometimes", "always", "never"};
  const char *vendors_queues = is_hip() ? "GPU_MAX_HW_QUEUES" : "CUDA_DEVICE_MAX_CONNECTIONS";
  return (standin_settings){
      .schedule = read_choice("FERRY_STANDIN_SCHEDULE", schedules),
      .pageable = read_choice("FERRY_STANDIN_PAGEABLE", pageable),
      .seed = read_number("FERRY_STANDIN_SEED", 1),
      .devices = read_number("FERRY_STANDIN_DEVICES", 2),
      .device_bytes = read_number("FERRY_STANDIN_DEVICE_BYTES", UINT64_C(16) << 30),
      .queue_limit = read_number("FERRY_STANDIN_QUEUE_LIMIT", 0),
      .watchdog_ms = read_number("FERRY_STANDIN_WATCHDOG_MS", 30000),
      .hardware_queues =
          read_number("FERRY_STANDIN_HARDWARE_QUEUES", read_number(vendors_queues, 0)),
      .hold_copies_from = read_number("FERRY_STANDIN_HOLD_COPIES_FROM", 0),
      .copy_engines = read_number("FERRY_STANDIN_COPY_ENGINES", 0),
      .peer_access = read_number("FERRY_STANDIN_PEER_ACCESS", 0),
      .foreign_context = read_number("FERRY_STANDIN_FOREIGN_CONTEXT", 0),
      .fail_pinning = read_number("FERRY_STANDIN_FAIL_PINNING", 0),
      .forbid_allocation = read_number("FERRY_STANDIN_FORBID_ALLOCATION", 0),
      .forbid_pageable = read_number("FERRY_STANDIN_FORBID_PAGEABLE", 0),
      .forbid_leaks = read_number("FERRY_STANDIN_FORBID_LEAKS", 0),
  };
}

bool settings_host_xla(void) {
  return read_number("FERRY_STANDIN_XLA", 0);
}

void settings_apply(const standin_settings *settings) {
  if (settings->devices > MAX_DEVICES) {
    die("at most %d devices can be imitated", MAX_DEVICES);
  }
  engine.settings = *settings;
  random_state = settings->seed;
}

// A counter, scrambled by folding the two halves of a wide product together twice.
uint64_t random_below(uint64_t limit) {
  __extension__ typedef unsigned __int128 wide;
  const uint64_t golden_ratio = UINT64_C(0x9E3779B97F4A7C15);
  uint64_t value = random_state += golden_ratio;
  for (int round = 0; round < 2; round++) {
    wide product = (wide)value * golden_ratio;
    value = (uint64_t)product ^ (uint64_t)(product >> 64);
  }
  return value % limit;
}
