#include "transfer/feed.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sized.h"

#define DEFAULT_CAPACITY_BYTES (128 * FY_MIB)

static ferry_error *check_name(const fy_feed_kind *kind, const char *name) {
  if (name != NULL && name[0] == '\0') {
    return fy_error(FERRY_INVALID_ARGUMENT, "the %s's name is empty", kind->noun);
  }
  if (name != NULL && strnlen(name, FERRY_MAX_NAME_BYTES + 1) > FERRY_MAX_NAME_BYTES) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the %s's name '%.32s...' is above the limit of %d bytes", kind->noun, name,
                    FERRY_MAX_NAME_BYTES);
  }
  return fy_fork_check();
}

ferry_error *fy_feed_create(ferry_device *device, const fy_feed_kind *kind, const char *name,
                            size_t capacity_items, size_t capacity_bytes, fy_feed **out_feed) {
  FY_TRY(check_name(kind, name));
  capacity_items = capacity_items ? capacity_items : kind->default_capacity_items;
  capacity_bytes = capacity_bytes ? capacity_bytes : DEFAULT_CAPACITY_BYTES;
  fy_feed *feed = aligned_alloc(alignof(fy_feed), kind->struct_bytes);
  if (feed == NULL) {
    return fy_out_of_memory();
  }
  memset(feed, 0, kind->struct_bytes);
  fy_queue_init(&feed->queue, capacity_items, capacity_bytes, kind->discard);
  ferry_error *error = fy_room_create(device, &feed->queue, &feed->room);
  if (error != NULL) {
    free(feed);
    return error;
  }
  feed->kind = kind;
  feed->device = device;
  atomic_init(&feed->references, 1);
  atomic_init(&feed->holds, 1);
  if (name != NULL) {
    (void)snprintf(feed->name, sizeof feed->name, "%s", name);
    (void)snprintf(feed->label, sizeof feed->label, "the %s '%s' on %s", kind->noun, name,
                   device->label);
  } else {
    (void)snprintf(feed->label, sizeof feed->label, "an %s on %s", kind->noun, device->label);
  }
  *out_feed = feed;
  return NULL;
}

// Fails for a feed whose last reference has gone and that is waiting to leave the list.
static bool try_retain(fy_feed *feed) {
  size_t references = atomic_load(&feed->references);
  while (references > 0 &&
         !atomic_compare_exchange_weak(&feed->references, &references, references + 1)) {
  }
  return references > 0;
}

// Needs the device's mutex. A default feed's name is empty.
static fy_feed *retain_by_name(ferry_device *device, const fy_feed_kind *kind, const char *name) {
  for (fy_feed *feed = device->feeds; feed != NULL; feed = feed->next) {
    if (feed->kind == kind && feed->is_findable && strcmp(feed->name, name) == 0 &&
        try_retain(feed)) {
      return feed;
    }
  }
  return NULL;
}

// Returns a new reference to the feed that has the name already, or null once `feed` is listed.
static fy_feed *enlist(fy_feed *feed) {
  ferry_device *device = feed->device;
  bool is_findable = feed->is_default || feed->name[0] != '\0';
  fy_lock(&device->mutex);
  fy_feed *rival = is_findable ? retain_by_name(device, feed->kind, feed->name) : NULL;
  if (rival == NULL) {
    feed->is_findable = is_findable;
    feed->next = device->feeds;
    device->feeds = feed;
    atomic_fetch_add(&feed->references, feed->is_default);
  }
  fy_unlock(&device->mutex);
  return rival;
}

ferry_error *fy_feed_publish(fy_feed *feed, ferry_error *error) {
  fy_feed *rival = error ? NULL : enlist(feed);
  if (rival != NULL) {
    error = fy_error(FERRY_ALREADY_EXISTS, "one of that name is open already");
    fy_feed_release(rival);
  }
  if (error != NULL) {
    error = fy_error_wrap(error, "making %s", feed->label);
    fy_feed_release(feed);
  }
  return error;
}

static ferry_error *create_default(ferry_device *device, const fy_feed_kind *kind,
                                   fy_feed **out_feed) {
  fy_feed *feed = NULL;
  FY_TRY(fy_feed_create(device, kind, NULL, 0, 0, &feed));
  feed->is_default = true;
  (void)snprintf(feed->label, sizeof feed->label, "the default %s on %s", kind->noun,
                 device->label);
  ferry_error *error = kind->prepare_default ? kind->prepare_default(feed) : NULL;
  if (error != NULL) {
    return fy_feed_publish(feed, error);
  }
  fy_feed *rival = enlist(feed);
  if (rival != NULL) {
    fy_feed_release(feed);
  }
  *out_feed = rival ? rival : feed;
  return NULL;
}

ferry_error *fy_feed_find(ferry_device *device, const fy_feed_kind *kind, const char *name,
                          fy_feed **out_feed) {
  FY_TRY(check_name(kind, name));
  fy_lock(&device->mutex);
  fy_feed *feed = retain_by_name(device, kind, name ? name : "");
  fy_unlock(&device->mutex);
  if (feed != NULL) {
    *out_feed = feed;
    return NULL;
  }
  if (name == NULL) {
    return create_default(device, kind, out_feed);
  }
  return fy_error(FERRY_NOT_FOUND, "no %s named '%s' is open on %s", kind->noun, name,
                  device->label);
}

fy_feed *fy_feed_retain(fy_feed *feed) {
  if (feed != NULL) {
    atomic_fetch_add_explicit(&feed->references, 1, memory_order_relaxed);
  }
  return feed;
}

void fy_feed_release(fy_feed *feed) {
  if (feed == NULL || fy_in_forked_child || atomic_fetch_sub(&feed->references, 1) != 1) {
    return;
  }
  ferry_device *device = feed->device;
  fy_lock(&device->mutex);
  for (fy_feed **link = &device->feeds; *link != NULL; link = &(*link)->next) {
    if (*link == feed) {
      *link = feed->next;
      break;
    }
  }
  fy_unlock(&device->mutex);
  fy_feed_let_go(feed);
}

void fy_feed_hold(fy_feed *feed) {
  atomic_fetch_add_explicit(&feed->holds, 1, memory_order_relaxed);
}

void fy_feed_let_go(fy_feed *feed) {
  if (atomic_fetch_sub(&feed->holds, 1) != 1) {
    return;
  }
  fy_queue_destroy(&feed->queue);
  ferry_shape_release(feed->shape);
  fy_room_close(feed->room);
  free(feed);
}

void fy_feed_close(fy_feed *feed, const ferry_error *reason) {
  if (feed == NULL || fy_in_forked_child) {
    return;
  }
  fy_lock(&feed->device->mutex);
  bool was_held_by_device = feed->is_default && feed->is_findable;
  feed->is_findable = false;
  fy_unlock(&feed->device->mutex);
  fy_queue_close(&feed->queue, reason ? fy_error_share(reason) : fy_closed());
  if (was_held_by_device) {
    fy_feed_release(feed);
  }
}

static uint64_t reserved_bytes(fy_pool *pool) {
  ferry_pinned_stats stats = {0};
  if (pool != NULL) {
    fy_pool_get_stats(pool, &stats);
  }
  return stats.reserved_bytes;
}

ferry_error *fy_feed_get_stats(fy_feed *feed, ferry_feed_stats *out_stats) {
  FY_TRY(fy_fork_check());
  fy_queue_counts counts = fy_queue_count(&feed->queue);
  ferry_feed_stats stats = {
      .written = counts.written,
      .read = counts.read,
      .dropped = counts.dropped,
      .queued_items = counts.written - counts.read - counts.dropped,
      .queued_bytes = counts.bytes,
      .slow_items = atomic_load(&feed->room->slow_items),
      .pinned_room_bytes = reserved_bytes(feed->room->pinned),
      .device_room_bytes = reserved_bytes(feed->room->on_device),
      .host_waits = atomic_load(&feed->waits[FY_HOST_END].count),
      .host_wait_ns = atomic_load(&feed->waits[FY_HOST_END].ns),
      .program_waits = atomic_load(&feed->waits[FY_DEVICE_END].count),
      .program_wait_ns = atomic_load(&feed->waits[FY_DEVICE_END].ns),
  };
  return fy_sized_write("ferry_feed_stats", out_stats, &stats, sizeof stats);
}

ferry_error *fy_feed_conclude_slowly(fy_feed *feed, fy_feed_end end, const char *doing,
                                     const fy_wait *wait, ferry_error *error) {
  if (wait->waited_ns > 0) {
    atomic_fetch_add_explicit(&feed->waits[end].count, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&feed->waits[end].ns, (uint64_t)wait->waited_ns,
                              memory_order_relaxed);
  }
  // A poll that finds nothing is routine, and not worth an allocation.
  if (error == NULL || (error == fy_timed_out() && wait->timeout_ns == 0)) {
    return error;
  }
  if (error == fy_timed_out()) {
    error = fy_error_wrap(error, "after %g s", (double)wait->timeout_ns / (double)FY_SECOND_NS);
  }
  return fy_error_wrap(error, "%s %s", doing, feed->label);
}

void fy_feeds_clear(ferry_device *device) {
  // A feed stays in the list while it is retained, so the walk can go on from it.
  fy_feed *previous = NULL;
  do {
    fy_lock(&device->mutex);
    fy_feed *feed = previous ? previous->next : device->feeds;
    while (feed != NULL && !try_retain(feed)) {
      feed = feed->next;
    }
    fy_unlock(&device->mutex);
    fy_feed_release(previous);
    if (feed != NULL) {
      fy_queue_clear(&feed->queue);
    }
    previous = feed;
  } while (previous != NULL);
}

fy_idle_feeds fy_feeds_count_idle_defaults(ferry_device *device) {
  fy_idle_feeds idle = {0};
  fy_lock(&device->mutex);
  for (const fy_feed *feed = device->feeds; feed != NULL; feed = feed->next) {
    if (feed->is_default && feed->is_findable && atomic_load(&feed->references) == 1 &&
        atomic_load(&feed->room->lent_items) == 0) {
      idle.feeds++;
      idle.pinned_blocks += atomic_load(&feed->room->pinned_blocks);
    }
  }
  fy_unlock(&device->mutex);
  return idle;
}

void fy_feeds_release_defaults(ferry_device *device) {
  for (fy_feed *feed = device->feeds, *next; feed != NULL; feed = next) {
    next = feed->next;
    fy_feed_release(feed);
  }
}
