#include "load/crowd.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/fixtures.h"
#include "base/numbers.h"
#include "support/platform.h"

enum {
  PRODUCERS = 8,
  CONSUMERS = 8,
  FEEDS = 200,
  POOL_BYTES = 1 << 20,
  HOARD_BLOCKS = 16, // Together they are the whole pool.
};

// Relaxed, or the bookkeeping would order the threads and hide races from ThreadSanitizer.
#define COUNT(counter) atomic_fetch_add_explicit(&(counter), 1, memory_order_relaxed)

// `began` and `ended` are ticks of one counter, from around the call that received the item.
typedef struct arrival {
  atomic_uint count;
  uint64_t began;
  uint64_t ended;
} arrival;

typedef struct worker {
  pthread_t thread;
  size_t index;
  berth berth;
  atomic_size_t feed; // The one that it is using. It never goes back.
  size_t calls;
  size_t timeouts;
  size_t next_numbers[PRODUCERS];
} worker;

static struct {
  const feed_kind *kind;
  ferry_manager *manager;
  ferry_device *device;
  ferry_shape *shape;
  size_t items_each;
  size_t items_between_closes;
  void *feeds[FEEDS]; // Each is there before the one before it closes.
  worker workers[PRODUCERS + CONSUMERS];
  arrival *arrivals;
  atomic_uint_fast64_t ticks;
  atomic_size_t received;
  sem_t time_to_close;
} the;

// CMocka's assertions belong to the main thread, and the other workers would wait for ever.
static void require(bool holds, const char *complaint) {
  if (!holds) {
    print_error("%s\n", complaint);
    abort();
  }
}

// Neighbours mostly have the same length, so that a take can return several.
static item make_item(size_t producer, size_t number) {
  item made = {.length = 2 + (int64_t)(number / 16 % (ITEM_BOUND - 1))};
  made.words[0] = (int32_t)producer;
  for (int64_t i = 1; i < made.length; i++) {
    made.words[i] = (int32_t)number + (int32_t)i - 1;
  }
  return made;
}

static int64_t next_timeout_ns(worker *self) {
  static const int64_t timeouts_ns[] = {0, 1000, 50000, 1000000, FERRY_FOREVER};
  return timeouts_ns[self->calls++ % FY_COUNT_OF(timeouts_ns)];
}

// Moves on from a feed that is closed.
static bool has_succeeded(worker *self, ferry_error *error) {
  ferry_code code = ferry_error_code(error);
  require(code == FERRY_OK || code == FERRY_DEADLINE_EXCEEDED || code == FERRY_OUT_OF_RANGE,
          ferry_error_message(error));
  ferry_error_destroy(error);
  self->timeouts += code == FERRY_DEADLINE_EXCEEDED;
  if (code == FERRY_OUT_OF_RANGE) {
    self->feed++;
  }
  return code == FERRY_OK;
}

static void *produce(void *context) {
  worker *self = context;
  for (size_t number = 0; number < the.items_each;) {
    item next = make_item(self->index, number);
    number += has_succeeded(
        self, the.kind->send(the.feeds[self->feed], &self->berth, &next, next_timeout_ns(self)));
  }
  self->feed = FEEDS;
  return NULL;
}

static void note_arrival(worker *self, const item *got, uint64_t began, uint64_t ended) {
  size_t producer = (size_t)got->words[0];
  size_t number = (size_t)got->words[1];
  require(producer < PRODUCERS && number < the.items_each, "an item came that nobody sent");
  item sent = make_item(producer, number);
  require(got->length == sent.length &&
              memcmp(got->words, sent.words, (size_t)sent.length * sizeof sent.words[0]) == 0,
          "an item changed on its way");
  require(number >= self->next_numbers[producer], "a consumer got items out of order");
  self->next_numbers[producer] = number + 1;

  arrival *entry = &the.arrivals[producer * the.items_each + number];
  require(COUNT(entry->count) == 0, "an item arrived twice");
  entry->began = began;
  entry->ended = ended;
  if ((COUNT(the.received) + 1) % the.items_between_closes == 0) {
    sem_post(&the.time_to_close);
  }
}

static void *consume(void *context) {
  worker *self = context;
  while (self->feed < FEEDS) {
    item got[MOST_IN_ONE_TAKE];
    size_t count = 0;
    uint64_t began = COUNT(the.ticks);
    ferry_error *error =
        the.kind->receive(the.feeds[self->feed], &self->berth, next_timeout_ns(self), got, &count);
    uint64_t ended = COUNT(the.ticks);
    count = has_succeeded(self, error) ? count : 0;
    for (size_t i = 0; i < count; i++) {
      note_arrival(self, &got[i], began, ended);
    }
  }
  return NULL;
}

static void start_workers(void) {
  for (size_t i = 0; i < FY_COUNT_OF(the.workers); i++) {
    worker *one = &the.workers[i];
    one->index = one->calls = i;
    assert_ok(ferry_buffer_allocate(the.device, the.shape, NULL, &one->berth.buffer));
    if (i % 2 == 1) {
      assert_ok(ferry_stream_create(the.device, &one->berth.stream));
    }
    one->thread = start_thread(i < PRODUCERS ? produce : consume, one);
  }
}

// Returns the first feed that somebody may still be using.
static size_t release_feeds_left_behind(size_t first) {
  size_t oldest = FEEDS;
  for (size_t i = 0; i < FY_COUNT_OF(the.workers); i++) {
    oldest = fy_min(oldest, the.workers[i].feed);
  }
  for (; first < oldest; first++) {
    the.kind->release(the.feeds[first]);
  }
  return oldest;
}

// Holds from none to all of the pool, so that each feed finds a different amount left.
static void hoard(ferry_block **blocks, size_t count) {
  for (size_t i = 0; i < HOARD_BLOCKS; i++) {
    ferry_block_release(blocks[i]);
    blocks[i] = NULL;
  }
  assert_ok(ferry_manager_trim(the.manager));
  for (size_t i = 0; i < count; i++) {
    assert_ok(ferry_pinned_acquire(the.manager, POOL_BYTES / HOARD_BLOCKS, &blocks[i]));
  }
}

static void replace_feeds_until_done(void) {
  ferry_block *blocks[HOARD_BLOCKS] = {0};
  size_t first_held = 0;
  for (size_t next = 1; next < FEEDS; next++) {
    sem_wait(&the.time_to_close);
    first_held = release_feeds_left_behind(first_held);
    hoard(blocks, next % (HOARD_BLOCKS + 1));
    assert_ok(the.kind->create(the.device, the.shape, &the.feeds[next]));
    the.kind->close(the.feeds[next - 1]);
  }
  for (size_t i = 0; i < FY_COUNT_OF(the.workers); i++) {
    if (i == PRODUCERS) {
      the.kind->close(the.feeds[FEEDS - 1]);
    }
    join_thread(the.workers[i].thread);
    ferry_stream_destroy(the.device, the.workers[i].berth.stream);
    ferry_buffer_release(the.workers[i].berth.buffer);
  }
  release_feeds_left_behind(first_held);
  hoard(blocks, 0);
}

// Across consumers, order means that no item was received before the call for an earlier one began.
static void assert_each_arrived_in_order(void) {
  const arrival *entry = the.arrivals;
  for (size_t producer = 0; producer < PRODUCERS; producer++) {
    uint64_t latest_start = 0;
    for (size_t number = 0; number < the.items_each; number++, entry++) {
      assert_int_equal(entry->count, 1);
      assert_true(entry->ended > latest_start);
      latest_start = fy_max(latest_start, entry->began);
    }
  }
}

static void assert_it_was_a_struggle(void) {
  size_t timeouts = 0;
  for (size_t i = 0; i < FY_COUNT_OF(the.workers); i++) {
    timeouts += the.workers[i].timeouts;
  }
  ferry_pinned_stats pool = {.struct_size = sizeof pool};
  assert_ok(ferry_pinned_get_stats(the.manager, &pool));
  print_message("%zu items, %d closes, %zu timeouts, %zu times the pool was exhausted\n",
                (size_t)the.received, FEEDS, timeouts, (size_t)pool.fallbacks);
  assert_true(timeouts > 0 && pool.fallbacks > 0);
  assert_in_range(pool.peak_reserved_bytes, 1, POOL_BYTES);
}

void crowd_run(const feed_kind *kind, size_t items) {
  memset(&the, 0, sizeof the);
  the.kind = kind;
  the.items_each = items / PRODUCERS;
  the.items_between_closes = the.items_each * PRODUCERS / FEEDS;
  assert_true(the.items_between_closes > 0);
  the.arrivals = calloc(items, sizeof *the.arrivals);
  assert_non_null(the.arrivals);
  assert_int_equal(sem_init(&the.time_to_close, 0, 0), 0);
  ferry_manager_options options = {.struct_size = sizeof options, .pinned_limit_bytes = POOL_BYTES};
  assert_ok(ferry_manager_create(platform_under_test(), &options, &the.manager));
  assert_ok(ferry_manager_device(the.manager, 0, &the.device));
  ferry_array_options bounded = {.struct_size = sizeof bounded, .dynamic_axes = 1};
  assert_ok(
      ferry_shape_create_array(FERRY_TYPE_S32, 1, &(int64_t){ITEM_BOUND}, &bounded, &the.shape));
  assert_ok(kind->create(the.device, the.shape, &the.feeds[0]));

  start_workers();
  replace_feeds_until_done();
  assert_each_arrived_in_order();
  assert_it_was_a_struggle();

  assert_ok(ferry_manager_destroy(the.manager));
  ferry_shape_release(the.shape);
  sem_destroy(&the.time_to_close);
  free(the.arrivals);
}
