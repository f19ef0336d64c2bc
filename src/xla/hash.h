// The FNV-1a hash makes labels' tags and detects damaged executables. It is no defence against an
// adversary.
#ifndef FY_XLA_HASH_H
#define FY_XLA_HASH_H

#include <stddef.h>
#include <stdint.h>

static inline uint64_t fy_hash_bytes(const void *data, size_t bytes) {
  uint64_t hash = UINT64_C(0xcbf29ce484222325);
  for (size_t i = 0; i < bytes; i++) {
    hash = (hash ^ ((const unsigned char *)data)[i]) * UINT64_C(0x100000001b3);
  }
  return hash;
}

#endif
