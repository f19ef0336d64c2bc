// The parts of entering and leaving a queue, and a way to do each in one step.
//
// An item that is quicker to copy than a lock is to take twice is made or used under the lock. A
// begin that succeeds holds it, and is followed by the end or the abort. None of them waits.
#ifndef FY_QUEUE_STEPS_H
#define FY_QUEUE_STEPS_H

#include "queue/queue.h"

static inline uint64_t fy_queue_count_gone(fy_queue *queue) {
  return atomic_load(&queue->out.read) + atomic_load(&queue->out.dropped);
}

// The next three need the `in` lock.
static inline bool fy_queue_seems_to_fit(const fy_queue *queue, size_t bytes) {
  uint64_t items_held = queue->in.admitted_items - queue->in.gone_items;
  uint64_t bytes_held = queue->in.admitted_bytes - queue->in.gone_bytes;
  return items_held == 0 || (items_held < queue->capacity_items &&
                             fy_saturating_add(bytes_held, bytes) <= queue->capacity_bytes);
}

static inline void fy_queue_count_admitted(fy_queue *queue, size_t bytes) {
  queue->in.admitted_items++;
  queue->in.admitted_bytes += bytes;
}

static inline void fy_queue_link(fy_queue *queue, fy_queue_node *node, size_t bytes, bool pending) {
  node->next = NULL;
  node->bytes = bytes;
  node->sequence = queue->in.committed++;
  atomic_init(&node->pending, pending);
  if (queue->in.last != NULL) {
    queue->in.last->next = node;
  } else {
    atomic_store(&queue->in.first, node);
  }
  queue->in.last = node;
}

// Needs the `out` lock, which makes the counter the caller's alone to change.
static inline void fy_queue_count_out(atomic_uint_fast64_t *counter, uint64_t amount) {
  atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                        memory_order_release);
}

// Space has come free, and a closed queue may have become drained.
static inline void fy_queue_announce_departure(fy_queue *queue) {
  fy_signal_notify(&queue->has_space);
  if (atomic_load(&queue->closed) != NULL) {
    fy_signal_notify(&queue->has_item);
  }
}

// Fails if the queue is closed or seems full.
static inline bool fy_queue_begin_push(fy_queue *queue, size_t bytes) {
  fy_lock(&queue->in.mutex);
  bool fits = fy_queue_seems_to_fit(queue, bytes) && atomic_load(&queue->closed) == NULL;
  if (!fits) {
    fy_unlock(&queue->in.mutex);
  }
  return fits;
}

static inline void fy_queue_abort_push(fy_queue *queue) {
  fy_unlock(&queue->in.mutex);
}

static inline void fy_queue_end_push(fy_queue *queue, fy_queue_node *node, size_t bytes) {
  fy_queue_count_admitted(queue, bytes);
  fy_queue_link(queue, node, bytes, false);
  fy_unlock(&queue->in.mutex);
  fy_signal_notify(&queue->has_item);
}

// Gives the oldest item, or null unless it is ready and already on the consumers' list.
static inline fy_queue_node *fy_queue_begin_pop(fy_queue *queue) {
  fy_lock(&queue->out.mutex);
  fy_queue_node *node = queue->out.first;
  if (node == NULL || atomic_load(&node->pending)) {
    fy_unlock(&queue->out.mutex);
    return NULL;
  }
  return node;
}

static inline void fy_queue_abort_pop(fy_queue *queue) {
  fy_unlock(&queue->out.mutex);
}

static inline void fy_queue_end_pop(fy_queue *queue, fy_queue_node *node) {
  queue->out.first = node->next;
  fy_queue_count_out(&queue->out.gone_bytes, node->bytes);
  fy_queue_count_out(&queue->out.read, 1);
  fy_unlock(&queue->out.mutex);
  fy_queue_announce_departure(queue);
}

#endif
