#include "peers/plain_queue.h"

#include <pthread.h>

#include "harness.h"

struct plain_queue {
  item ring[PLAIN_QUEUE_CAPACITY];
  pthread_mutex_t mutex;
  pthread_cond_t has_room;
  pthread_cond_t has_item;
  size_t written;
  size_t read;
};

plain_queue *plain_queue_create(void) {
  plain_queue *self = allocate(sizeof *self);
  pthread_mutex_init(&self->mutex, NULL);
  pthread_cond_init(&self->has_room, NULL);
  pthread_cond_init(&self->has_item, NULL);
  return self;
}

void plain_queue_put(plain_queue *self, const item *value) {
  pthread_mutex_lock(&self->mutex);
  while (self->written - self->read == PLAIN_QUEUE_CAPACITY) {
    pthread_cond_wait(&self->has_room, &self->mutex);
  }
  self->ring[self->written++ % PLAIN_QUEUE_CAPACITY] = *value;
  pthread_cond_signal(&self->has_item);
  pthread_mutex_unlock(&self->mutex);
}

void plain_queue_get(plain_queue *self, item *out_value) {
  pthread_mutex_lock(&self->mutex);
  while (self->written == self->read) {
    pthread_cond_wait(&self->has_item, &self->mutex);
  }
  *out_value = self->ring[self->read++ % PLAIN_QUEUE_CAPACITY];
  pthread_cond_signal(&self->has_room);
  pthread_mutex_unlock(&self->mutex);
}
