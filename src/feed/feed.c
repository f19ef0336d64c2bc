#include "feed/feed.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "feed/held.h"
#include "manager/backlog.h"

#define DEFAULT_CAPACITY_BYTES (128 * FY_MIB)

// A reservation has this much to spare, for headers and alignment when its feed is small.
#define SLACK_BYTES (4 * FY_MIB)

static fy_feed *feed_of(fy_entry *entry) {
  return entry ? FY_CONTAINER_OF(entry, fy_feed, entry) : NULL;
}

static void discard_item(fy_queue_node *node) {
  fy_item_release((fy_item *)node);
}

static bool has_flights(fy_feed *feed) {
  return fy_reservation_has_flights(&feed->pinned) || fy_reservation_has_flights(&feed->on_device);
}

static void retire(fy_entry *entry) {
  fy_feed *feed = feed_of(entry);
  ferry_device *device = feed->device;
  fy_registry_remove(&device->feed_names, entry);
  fy_lock(&device->mutex);
  fy_feed **link = &device->feeds;
  while (*link != feed) {
    link = &(*link)->next;
  }
  *link = feed->next;
  fy_unlock(&device->mutex);
  fy_held_clear(&feed->queue);
  fy_queue_clear(&feed->queue);
  if (feed->parts != NULL) {
    fy_claims_clear(&feed->parts->claims);
  }
  fy_arena_close(&feed->arena);
  // Its memory stays until the copies of its last items are known to have run. Mostly they have,
  // and then no watcher is left to race with the end of the process.
  if (has_flights(feed)) {
    fy_backlog_poll(device);
  }
  if (has_flights(feed)) {
    fy_backlog_flush(device);
  }
}

static void destroy(fy_entry *entry) {
  fy_feed *feed = feed_of(entry);
  ferry_device *device = feed->device;
  fy_queue_destroy(&feed->queue);
  ferry_error_destroy(atomic_load(&feed->cancelled.reason));
  fy_reservation_destroy(&feed->pinned);
  fy_reservation_destroy(&feed->on_device);
  fy_parts_destroy(feed->parts);
  ferry_shape_release(feed->shape);
  free(feed);
  atomic_fetch_sub(&device->references, 1);
}

static size_t count_idle_defaults(ferry_device *device) {
  size_t count = 0;
  fy_lock(&device->mutex);
  for (const fy_feed *feed = device->feeds; feed != NULL; feed = feed->next) {
    count += atomic_load(&feed->is_default) && atomic_load(&feed->entry.uses) == 1 &&
             atomic_load(&feed->messages_out) == 0;
  }
  fy_unlock(&device->mutex);
  return count;
}

static void release_defaults(ferry_device *device) {
  for (fy_feed *feed = device->feeds, *next; feed != NULL; feed = next) {
    next = feed->next;
    fy_feed_release(feed);
  }
}

static const fy_device_hooks hooks = {.count_own_references = count_idle_defaults,
                                      .destroy = release_defaults};

// Makes a feed that is not yet registered and has no reservations. Null when memory runs out.
static fy_feed *allocate(ferry_device *device, const fy_feed_kind *kind, fy_feed_options options) {
  fy_feed *feed = aligned_alloc(alignof(fy_feed), sizeof *feed);
  if (feed == NULL) {
    return NULL;
  }
  *feed = (fy_feed){
      .kind = kind,
      .device = device,
      .shape = ferry_shape_retain(options.shape),
      .when_full = options.when_full,
      .is_padded = options.is_padded,
      .entry = {{kind, 0, feed->name}, retire, destroy, .uses = 1, .references = 1},
      .arena = {&feed->entry, &feed->pinned, .mutex = &feed->queue.in.mutex},
  };
  fy_queue_init(
      &feed->queue, options.capacity_items ? options.capacity_items : kind->default_capacity_items,
      options.capacity_bytes ? options.capacity_bytes : DEFAULT_CAPACITY_BYTES, discard_item);
  atomic_fetch_add(&device->references, 1);
  atomic_store(&device->hooks[FY_FEED_HOOKS], &hooks);
  fy_lock(&device->mutex);
  feed->next = device->feeds;
  device->feeds = feed;
  fy_unlock(&device->mutex);
  return feed;
}

// The quarter is for the items that the two ends are working on.
static size_t bytes_to_reserve(const fy_feed *feed) {
  size_t capacity = feed->queue.capacity_bytes;
  return fy_saturating_add(capacity, capacity / 4 + SLACK_BYTES);
}

// One feed must not take all of either kind of memory, or ask for a slab that could never be had.
static ferry_error *prepare_device(const fy_feed *feed, ferry_device *device,
                                   fy_reservation *out_reservation) {
  FY_TRY(fy_reservation_init(out_reservation, "a feed's device memory", device->memory,
                             &device->backlog.reclaimer,
                             fy_min(bytes_to_reserve(feed), device->context->memory_bytes / 4)));
  return fy_lanes_prepare(device, FY_LANE_WATCHER);
}

static ferry_error *prepare(fy_feed *feed, const fy_feed_options *options) {
  ferry_device *device = feed->device;
  size_t capacity = feed->queue.capacity_bytes;
  // A write cannot wait for a message that has been taken, since its reader may never release it.
  // So there must be memory for a full queue beside the messages that a reader is working on.
  size_t pinned_limit = feed->kind->has_messages
                            ? fy_saturating_add(fy_saturating_multiply(capacity, 2), SLACK_BYTES)
                            : bytes_to_reserve(feed);
  FY_TRY(fy_reservation_init(&feed->pinned, "a feed's pinned memory", device->pinned,
                             &device->backlog.reclaimer,
                             fy_min(pinned_limit, device->manager->pinned_limit_bytes / 2)));
  FY_TRY(prepare_device(feed, device, &feed->on_device));
  if (options->part_count > 0) {
    FY_TRY(fy_parts_create(device, feed->shape, options->parts, options->part_count, &feed->parts));
    for (size_t i = 0; i < options->part_count; i++) {
      FY_TRY(prepare_device(feed, feed->parts->list[i].device, &feed->parts->list[i].on_device));
    }
  }
  return feed->kind->prepare(feed);
}

// Takes the feed and `error`, and says in the error which feed could not be made.
static ferry_error *give_up(fy_feed *feed, ferry_error *error) {
  error = fy_error_wrap(error, "making %s", feed->label);
  fy_feed_release(feed);
  return error;
}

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

static void write_label(fy_feed *feed, const fy_feed_options *options) {
  const char *origin = options->origin;
  char made_at[FY_MAX_ORIGIN_BYTES + sizeof " (made at )"] = "";
  if (origin != NULL) {
    size_t bytes = strlen(origin);
    const char *end = origin + bytes - fy_min(bytes, FY_MAX_ORIGIN_BYTES);
    while ((*end & 0xC0) == 0x80) { // The rest of a UTF-8 character that was cut.
      end++;
    }
    (void)snprintf(made_at, sizeof made_at, " (made at %s)", end);
  }
  const char *noun = feed->kind->noun;
  const char *device = options->part_count > 1 ? "several devices" : feed->device->label;
  if (feed->name[0] != '\0') {
    (void)snprintf(feed->label, sizeof feed->label, "the %s '%s'%s on %s", noun, feed->name,
                   made_at, device);
  } else {
    (void)snprintf(feed->label, sizeof feed->label, "an %s%s on %s", noun, made_at, device);
  }
}

// The caller holds the device's mutex. A feed that is still being made has no name to read yet.
static fy_feed *latest_with_name(const ferry_device *device, const fy_feed_kind *kind,
                                 const char *name) {
  fy_feed *feed = device->feeds;
  while (feed != NULL &&
         !(atomic_load(&feed->is_latest) && feed->kind == kind && strcmp(feed->name, name) == 0)) {
    feed = feed->next;
  }
  return feed;
}

static void become_latest(fy_feed *feed) {
  fy_lock(&feed->device->mutex);
  fy_feed *earlier = latest_with_name(feed->device, feed->kind, feed->name);
  if (earlier != NULL) {
    atomic_store(&earlier->is_latest, false);
  }
  atomic_store(&feed->is_latest, true);
  fy_unlock(&feed->device->mutex);
}

ferry_error *fy_feed_create(ferry_device *device, const fy_feed_kind *kind,
                            const fy_feed_options *options, fy_feed **out_feed) {
  const char *name = options->name;
  FY_TRY(check_name(kind, name));
  fy_feed *feed = allocate(device, kind, *options);
  if (feed == NULL) {
    return fy_out_of_memory();
  }
  (void)snprintf(feed->name, sizeof feed->name, "%s", name ? name : "");
  write_label(feed, options);
  fy_entry *rival = NULL;
  ferry_error *error = prepare(feed, options);
  if (error == NULL && name != NULL) {
    error = fy_registry_add(&device->feed_names, &feed->entry, &rival);
  }
  if (rival != NULL) {
    error = fy_error(FERRY_ALREADY_EXISTS, "one of that name is open already");
    fy_entry_end_use(rival);
  }
  if (error != NULL) {
    return give_up(feed, error);
  }
  if (name != NULL) {
    become_latest(feed);
  }
  *out_feed = feed;
  return NULL;
}

// Threads that race here each make a feed, and all but one discard theirs.
static ferry_error *create_default(ferry_device *device, const fy_feed_kind *kind,
                                   fy_feed **out_feed) {
  fy_feed *feed = allocate(device, kind, (fy_feed_options){0});
  if (feed == NULL) {
    return fy_out_of_memory();
  }
  (void)snprintf(feed->label, sizeof feed->label, "the default %s on %s", kind->noun,
                 device->label);
  ferry_error *error = prepare(feed, &(fy_feed_options){0});
  if (error != NULL) {
    return give_up(feed, error);
  }
  atomic_store(&feed->is_default, true);
  fy_feed_retain(feed); // The device's use.
  fy_entry *rival;
  error = fy_registry_add(&device->feed_names, &feed->entry, &rival);
  if (error != NULL || rival != NULL) {
    atomic_fetch_sub(&feed->entry.uses, 1);
    fy_feed_release(feed);
    feed = feed_of(rival);
  }
  *out_feed = feed;
  return error;
}

ferry_error *fy_feed_find(ferry_device *device, const fy_feed_kind *kind, const char *name,
                          fy_feed **out_feed) {
  FY_TRY(check_name(kind, name));
  fy_entry *entry = fy_registry_find(&device->feed_names, (fy_name){kind, 0, name ? name : ""});
  if (entry != NULL) {
    *out_feed = feed_of(entry);
    return NULL;
  }
  if (name == NULL) {
    return create_default(device, kind, out_feed);
  }
  return fy_error(FERRY_NOT_FOUND, "no %s named '%s' is open on %s", kind->noun, name,
                  device->label);
}

ferry_error *fy_feed_find_latest(ferry_device *device, const fy_feed_kind *kind, const char *name,
                                 fy_feed **out_feed) {
  ferry_error *error = fy_feed_find(device, kind, name, out_feed);
  if (ferry_error_code(error) != FERRY_NOT_FOUND) {
    return error;
  }
  fy_lock(&device->mutex);
  fy_feed *feed = latest_with_name(device, kind, name);
  bool is_held = feed != NULL && fy_entry_try_use(&feed->entry);
  fy_unlock(&device->mutex);
  if (!is_held) {
    return error;
  }
  ferry_error_destroy(error);
  *out_feed = feed;
  return NULL;
}

fy_feed *fy_feed_retain(fy_feed *feed) {
  if (feed != NULL) {
    atomic_fetch_add_explicit(&feed->entry.uses, 1, memory_order_relaxed);
  }
  return feed;
}

void fy_feed_release(fy_feed *feed) {
  if (feed != NULL && !fy_in_forked_child) {
    fy_entry_end_use(&feed->entry);
  }
}

static void unregister(fy_feed *feed) {
  fy_registry_remove(&feed->device->feed_names, &feed->entry);
  if (atomic_exchange(&feed->is_default, false)) {
    fy_feed_release(feed);
  }
}

void fy_feed_free_name(fy_feed *feed) {
  if (feed != NULL && !fy_in_forked_child) {
    atomic_store(&feed->is_latest, false);
    unregister(feed);
  }
}

void fy_feed_close(fy_feed *feed, const ferry_error *reason) {
  if (feed == NULL || fy_in_forked_child) {
    return;
  }
  // The name is free by the time that a waiter wakes, and freeing it may end the device's use.
  fy_feed_retain(feed);
  unregister(feed);
  fy_queue_close(&feed->queue, reason ? fy_error_share(reason) : fy_closed());
  fy_feed_release(feed);
}

void fy_feed_cancel(fy_feed *feed, const char *reason) {
  if (feed == NULL || fy_in_forked_child) {
    return;
  }
  // This comes before the close, so that no program takes the cancel for the end of the data.
  fy_cancel_latch(&feed->cancelled, reason
                                        ? fy_error(FERRY_CANCELLED, "it was cancelled: %s", reason)
                                        : fy_error(FERRY_CANCELLED, "it was cancelled"));
  const char *message = ferry_error_message(atomic_load(&feed->cancelled.reason));
  ferry_error *closed = ferry_error_create(FERRY_OUT_OF_RANGE, message);
  fy_feed_close(feed, closed);
  ferry_error_destroy(closed);
  fy_feed_drop_if_cancelled(feed);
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
      .slow_items = atomic_load(&feed->slow_items),
      .pinned_room_bytes = fy_reservation_bytes(&feed->pinned),
      .device_room_bytes = fy_reservation_bytes(&feed->on_device),
      .host_waits = atomic_load(&feed->waits[FY_HOST_END].count),
      .host_wait_ns = atomic_load(&feed->waits[FY_HOST_END].ns),
      .program_waits = atomic_load(&feed->waits[FY_DEVICE_END].count),
      .program_wait_ns = atomic_load(&feed->waits[FY_DEVICE_END].ns),
      .closed = atomic_load(&feed->queue.closed.reason) != NULL,
      .queued_marks = counts.marks,
      .greatest_tag_read = atomic_load(&feed->queue.out.greatest_tag_read),
      .held_items = counts.held,
  };
  for (size_t i = 0; feed->parts != NULL && i < feed->parts->count; i++) {
    stats.device_room_bytes += fy_reservation_bytes(&feed->parts->list[i].on_device);
  }
  return fy_sized_write("ferry_feed_stats", out_stats, &stats, sizeof stats);
}

ferry_error *ferry_device_reset(ferry_device *device) {
  FY_REQUIRE(device);
  FY_TRY(fy_fork_check());
  // A feed stays in the list while it is in use, so the walk can go on from it.
  fy_feed *previous = NULL;
  do {
    fy_lock(&device->mutex);
    fy_feed *feed = previous ? previous->next : device->feeds;
    while (feed != NULL && !fy_entry_try_use(&feed->entry)) {
      feed = feed->next;
    }
    fy_unlock(&device->mutex);
    fy_feed_release(previous);
    if (feed != NULL) {
      fy_held_clear(&feed->queue);
      fy_queue_clear(&feed->queue);
    }
    previous = feed;
  } while (previous != NULL);
  return NULL;
}
