// memcpy, as a subject.
#ifndef FERRY_BENCH_PEERS_PLAIN_COPY_H
#define FERRY_BENCH_PEERS_PLAIN_COPY_H

#include <string.h>

#include "platform/driver.h"

#include "harness.h"

static inline void run_memcpy(void *context) {
  const fy_copy *copy = context;
  memcpy(copy->destination, copy->source, copy->bytes);
}

static inline subject memcpy_subject(fy_copy *copy) {
  return (subject){"memcpy", run_memcpy, copy,
                   .outcome = {copy->destination, copy->source, .bytes = copy->bytes}};
}

#endif
