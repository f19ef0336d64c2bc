// The queue's two-step entry and exit. Its bounds and waits are tested through the feeds.
#include "feed/queue.h"

#include <stdlib.h>

#include "base/fixtures.h"

typedef struct item {
  fy_queue_node node;
  size_t producer;
  size_t number;
  bool was_dropped;
} item;

static void mark_dropped(fy_queue_node *node) {
  ((item *)node)->was_dropped = true;
}

static bool accepts_all(void *context, fy_queue_node *node, const fy_queue_node *first) {
  (void)context;
  (void)node;
  (void)first;
  return true;
}

static ferry_error *poll_admit(fy_queue *queue) {
  return fy_queue_admit(queue, 1, &(fy_wait){0});
}

static void push(fy_queue *queue, item *entry, bool pending) {
  assert_ok(poll_admit(queue));
  fy_queue_commit(queue, &entry->node, 1, pending);
}

static ferry_error *poll_take(fy_queue *queue, size_t capacity, fy_queue_take *take) {
  *take = (fy_queue_take){.capacity = capacity, .accepts = accepts_all};
  return fy_queue_take_run(queue, take, &(fy_wait){0});
}

static void an_item_counts_from_admission_to_finish(void **state) {
  (void)state;
  fy_queue queue;
  fy_queue_init(&queue, 1, 100, mark_dropped);
  assert_ok(poll_admit(&queue));
  assert_fails(poll_admit(&queue), FERRY_DEADLINE_EXCEEDED, "timed out");
  fy_queue_withdraw(&queue, 1);

  item entry = {0};
  fy_queue_take take;
  push(&queue, &entry, false);
  assert_ok(poll_take(&queue, 1, &take));
  assert_fails(poll_admit(&queue), FERRY_DEADLINE_EXCEEDED, "timed out");
  fy_queue_finish(&queue, &take);
  push(&queue, &entry, false);
  assert_int_equal(entry.node.sequence, 1);
  fy_queue_destroy(&queue);
  assert_true(entry.was_dropped);
}

// A consumer may be due to leave a pause before its next visit. Here the pause would never end.
static void a_poll_never_pauses(void **state) {
  (void)state;
  fy_queue queue;
  fy_queue_init(&queue, 1, 100, mark_dropped);
  queue.out.next_visit_ns = INT64_MAX;
  fy_queue_take take;
  assert_fails(poll_take(&queue, 1, &take), FERRY_DEADLINE_EXCEEDED, "timed out");
  item entry = {0};
  push(&queue, &entry, false);
  assert_ok(poll_take(&queue, 1, &take));
  assert_ptr_equal(take.first, &entry.node);
  fy_queue_finish(&queue, &take);
  fy_queue_destroy(&queue);
}

static void a_pending_item_holds_up_those_behind_it(void **state) {
  (void)state;
  fy_queue queue;
  fy_queue_init(&queue, 3, 100, mark_dropped);
  item entries[3] = {0};
  push(&queue, &entries[0], false);
  push(&queue, &entries[1], true);
  push(&queue, &entries[2], false);
  fy_queue_take take;
  assert_ok(poll_take(&queue, 3, &take));
  assert_int_equal(take.count, 1);
  fy_queue_finish(&queue, &take);
  assert_fails(poll_take(&queue, 3, &take), FERRY_DEADLINE_EXCEEDED, "timed out");
  fy_queue_mark_ready(&queue, &entries[1].node);
  assert_ok(poll_take(&queue, 3, &take));
  assert_int_equal(take.count, 2);
  fy_queue_finish(&queue, &take);
  fy_queue_destroy(&queue);
}

static void a_run_that_is_put_back_keeps_its_place(void **state) {
  (void)state;
  fy_queue queue;
  fy_queue_init(&queue, 3, 100, mark_dropped);
  item entries[3] = {0};
  fy_queue_take take;
  push(&queue, &entries[0], false);
  push(&queue, &entries[1], false);
  assert_ok(poll_take(&queue, 2, &take));
  push(&queue, &entries[2], false);
  fy_queue_put_back(&queue, &take);
  for (size_t i = 0; i < 3; i++) {
    assert_ok(poll_take(&queue, 1, &take));
    assert_ptr_equal(take.first, &entries[i]);
    fy_queue_finish(&queue, &take);
  }
  fy_queue_destroy(&queue);
}

static void a_closed_queue_is_not_drained_while_an_item_is_on_its_way(void **state) {
  (void)state;
  fy_queue queue;
  fy_queue_init(&queue, 3, 100, mark_dropped);
  assert_ok(poll_admit(&queue));
  fy_queue_close(&queue, fy_closed());
  assert_fails(poll_admit(&queue), FERRY_OUT_OF_RANGE, "closed");
  fy_queue_take take;
  assert_fails(poll_take(&queue, 1, &take), FERRY_DEADLINE_EXCEEDED, "timed out");

  item entry = {0};
  fy_queue_commit(&queue, &entry.node, 1, false);
  assert_ok(poll_take(&queue, 1, &take));
  assert_false(fy_queue_is_drained(&queue));
  fy_queue_finish(&queue, &take);
  assert_fails(poll_take(&queue, 1, &take), FERRY_OUT_OF_RANGE, "closed");
  fy_queue_destroy(&queue);
}

enum {
  PRODUCERS = 3,
  ITEMS_EACH = 3000,
};

typedef struct traffic {
  fy_queue queue;
  atomic_size_t producers;
  item items[PRODUCERS][ITEMS_EACH];
} traffic;

static void *produce(void *context) {
  traffic *self = context;
  size_t producer = self->producers++;
  for (size_t number = 0; number < ITEMS_EACH; number++) {
    item *entry = &self->items[producer][number];
    *entry = (item){.producer = producer, .number = number};
    ferry_error_destroy(fy_queue_admit(&self->queue, 1, &(fy_wait){.timeout_ns = FERRY_FOREVER}));
    fy_queue_commit(&self->queue, &entry->node, 1, false);
  }
  return NULL;
}

static void racing_producers_keep_their_order(void **state) {
  (void)state;
  static traffic self;
  fy_queue_init(&self.queue, 16, 100, mark_dropped);
  pthread_t threads[PRODUCERS];
  for (size_t i = 0; i < PRODUCERS; i++) {
    threads[i] = start_thread(produce, &self);
  }
  size_t next[PRODUCERS] = {0};
  for (uint64_t sequence = 0; sequence < (uint64_t)PRODUCERS * ITEMS_EACH; sequence++) {
    fy_queue_take take = {.capacity = 1, .accepts = accepts_all};
    assert_ok(fy_queue_take_run(&self.queue, &take, &(fy_wait){.timeout_ns = FERRY_FOREVER}));
    const item *entry = (const item *)take.first;
    assert_int_equal(entry->node.sequence, sequence);
    assert_int_equal(entry->number, next[entry->producer]++);
    fy_queue_finish(&self.queue, &take);
  }
  for (size_t i = 0; i < PRODUCERS; i++) {
    join_thread(threads[i]);
  }
  fy_queue_destroy(&self.queue);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_item_counts_from_admission_to_finish),
      cmocka_unit_test(a_poll_never_pauses),
      cmocka_unit_test(a_pending_item_holds_up_those_behind_it),
      cmocka_unit_test(a_run_that_is_put_back_keeps_its_place),
      cmocka_unit_test(a_closed_queue_is_not_drained_while_an_item_is_on_its_way),
      cmocka_unit_test(racing_producers_keep_their_order),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
