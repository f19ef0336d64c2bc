// The host's side of a copy, in each kind of memory that a caller may have.
#ifndef FERRY_BENCH_HOST_MEMORY_H
#define FERRY_BENCH_HOST_MEMORY_H

#include "rig.h"

typedef enum memory_kind {
  PINNED,     // Allocated by the driver.
  REGISTERED, // The caller's own, pinned where it lies.
  PAGEABLE,
  MEMORY_KINDS,
} memory_kind;

typedef struct host_memory {
  const rig *rig;
  memory_kind kind;
  bool is_pinned;
  uint8_t *data;
  size_t bytes;
  ferry_registration *registration;
} host_memory;

// Zeroed, and on the device's NUMA node. Where it cannot be pinned it is pageable, with a note.
host_memory host_memory_create(const rig *on, memory_kind kind, size_t bytes);
void host_memory_destroy(const host_memory *self);

#endif
