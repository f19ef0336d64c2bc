// What the figures were measured on.
#ifndef FERRY_BENCH_HARDWARE_H
#define FERRY_BENCH_HARDWARE_H

#include "harness.h"

typedef struct hardware {
  label cpu;
  size_t cpus; // That the process may use.
  size_t cache_bytes;
  size_t memory_bytes;
  label system;
  label huge_pages;
  const char *compiler;
  const char *platform;
  label device;
  const char *driver;
  int ordinal;
  label pci_address;
  int numa_node;
  size_t copy_threads; // The most that ferry copies with.
  bool is_standin;
} hardware;

hardware describe_hardware(void);

// Zero if unknown.
size_t last_level_cache_bytes(void);

// What follows `key` and any blanks or colon, on the first line of the file that starts with it.
// Empty if there is none.
label read_setting(const char *path, const char *key);

#endif
