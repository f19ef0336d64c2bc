// Small items from one thread to another, one call for each at both ends. Every queue holds the
// same number. The device is the host, so a feed's device end works on ordinary memory.
#include <pthread.h>
#include <stdlib.h>

#include "benchmarks.h"
#include "cargo.h"
#include "peers/plain_queue.h"
#include "report.h"

static const int64_t item_dims[] = {sizeof(item)};

typedef struct channel {
  size_t count;
  item *sent;
  item *received;
  ferry_shape *shape;
  ferry_infeed *infeed;
  ferry_outfeed *outfeed;
  plain_queue *plain;
} channel;

static ferry_view view_of(item *value) {
  return (ferry_view){.data = value, .type = FERRY_TYPE_U8, .rank = 1, .dims = item_dims};
}

static ferry_region region_of(item *value) {
  return (ferry_region){.data = value, .size_bytes = sizeof *value};
}

static pthread_t start_producer(void *(*produce)(void *), channel *self) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, produce, self) != 0) {
    fail("cannot start a thread");
  }
  return thread;
}

static void *put_infeed(void *context) {
  const channel *self = context;
  for (size_t i = 0; i < self->count; i++) {
    ferry_view view = view_of(&self->sent[i]);
    must(ferry_infeed_put(self->infeed, NULL, &view, 1, FERRY_FOREVER, NULL));
  }
  return NULL;
}

static void pass_through_infeed(void *context) {
  channel *self = context;
  pthread_t producer = start_producer(put_infeed, self);
  for (size_t i = 0; i < self->count; i++) {
    ferry_region region = region_of(&self->received[i]);
    must(ferry_infeed_read(self->infeed, NULL, self->shape, &region, 1, FERRY_FOREVER, NULL));
  }
  pthread_join(producer, NULL);
}

static void *write_outfeed(void *context) {
  const channel *self = context;
  for (size_t i = 0; i < self->count; i++) {
    ferry_region region = region_of(&self->sent[i]);
    must(ferry_outfeed_write(self->outfeed, NULL, self->shape, &region, 1, 0, FERRY_FOREVER, NULL));
  }
  return NULL;
}

static void pass_through_outfeed(void *context) {
  channel *self = context;
  pthread_t producer = start_producer(write_outfeed, self);
  for (size_t i = 0; i < self->count; i++) {
    ferry_view view = view_of(&self->received[i]);
    must(ferry_outfeed_get(self->outfeed, &view, 1, NULL, FERRY_FOREVER, NULL));
  }
  pthread_join(producer, NULL);
}

static void *put_plain(void *context) {
  const channel *self = context;
  for (size_t i = 0; i < self->count; i++) {
    plain_queue_put(self->plain, &self->sent[i]);
  }
  return NULL;
}

static void pass_through_plain(void *context) {
  channel *self = context;
  pthread_t producer = start_producer(put_plain, self);
  for (size_t i = 0; i < self->count; i++) {
    plain_queue_get(self->plain, &self->received[i]);
  }
  pthread_join(producer, NULL);
}

static void compare(channel *self) {
  outcome result = {self->received, self->sent, .bytes = self->count * sizeof(item)};
  subject subjects[] = {
      {"ferry infeed", pass_through_infeed, self, .outcome = result},
      {"ferry outfeed", pass_through_outfeed, self, .outcome = result},
      {"plain queue", pass_through_plain, self, .outcome = result},
  };
  trial job = {size_label(sizeof(item)), sizeof(item), .operations = self->count};
  measure(job, subjects, FY_COUNT_OF(subjects));
  target_at_least(label_of("infeed, %s", job.name.text), subjects[2].name,
                  speedup(&subjects[0], &subjects[2]), 2);
  target_at_least(label_of("outfeed, %s", job.name.text), subjects[2].name,
                  speedup(&subjects[1], &subjects[2]), 2);
}

void bench_queue(void) {
  rig *host = rig_open(FERRY_PLATFORM_HOST, NULL);
  channel self = {.count = bench_settings.quick ? 5000 : 100000, .plain = plain_queue_create()};
  self.sent = allocate(self.count * sizeof(item));
  self.received = allocate(self.count * sizeof(item));
  fill_with_noise(self.sent, self.count * sizeof(item));
  must(ferry_shape_create_array(FERRY_TYPE_U8, 1, item_dims, NULL, &self.shape));
  ferry_infeed_options in = {sizeof in, .shape = self.shape,
                             .capacity_items = PLAIN_QUEUE_CAPACITY};
  ferry_outfeed_options out = {sizeof out, .capacity_items = PLAIN_QUEUE_CAPACITY};
  must(ferry_infeed_create(host->device, &in, &self.infeed));
  must(ferry_outfeed_create(host->device, &out, &self.outfeed));
  must(ferry_outfeed_reserve(self.outfeed, self.shape));

  compare(&self);

  ferry_infeed_release(self.infeed);
  ferry_outfeed_release(self.outfeed);
  ferry_shape_release(self.shape);
  free(self.plain);
  free(self.sent);
  free(self.received);
  rig_close(host);
}
