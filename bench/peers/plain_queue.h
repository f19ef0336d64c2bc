// The textbook bounded queue: a ring, a mutex and two condition variables.
#ifndef FERRY_BENCH_PEERS_PLAIN_QUEUE_H
#define FERRY_BENCH_PEERS_PLAIN_QUEUE_H

#include <stdint.h>

#define PLAIN_QUEUE_CAPACITY 1024

typedef struct item {
  uint8_t bytes[64];
} item;

typedef struct plain_queue plain_queue;

// Give it back with free.
plain_queue *plain_queue_create(void);

void plain_queue_put(plain_queue *self, const item *value);
void plain_queue_get(plain_queue *self, item *out_value);

#endif
