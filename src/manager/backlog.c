#include "manager/backlog.h"

#include "base/numbers.h"

enum {
  POLL_STRIDE = 16 // A poll takes about three driver calls, so it is shared among this many fences.
};

// Flipping this bit of a stream's ID gives one that no stream has.
#define TRAIL_ID_BIT (UINT64_C(1) << 62)

static bool is_free(const fy_trail *trail) {
  return trail->first == NULL && !trail->is_watched;
}

// The stream's trail, or else a free one, or null. Needs the mutex.
static fy_trail *find_trail(ferry_device *device, uint64_t stream_id) {
  fy_trail *free_trail = NULL;
  for (size_t i = 0; i < FY_TRAILS; i++) {
    fy_trail *trail = &device->backlog.trails[i];
    if (is_free(trail)) {
      free_trail = free_trail ? free_trail : trail;
    } else if (trail->stream_id == stream_id) {
      return trail;
    }
  }
  return free_trail;
}

// Recycles a stream's fences that were added before `until`, and also the one added as `also`.
//
// Threads that share a stream may add fences in another order than they recorded them. So a fence
// that has passed vouches only for itself, and for those that were added before it was recorded.
static void settle(ferry_device *device, uint64_t stream_id, uint64_t until, uint64_t also) {
  fy_fence *settled = NULL;
  fy_lock(&device->mutex);
  fy_trail *trail = find_trail(device, stream_id);
  if (trail != NULL) {
    fy_fence *kept = NULL;
    fy_fence **link = &trail->first;
    for (fy_fence *fence; (fence = *link) != NULL && fence->sequence <= also;) {
      if (fence->sequence < until || fence->sequence == also) {
        *link = fence->next;
        fence->next = settled;
        settled = fence;
      } else {
        kept = fence;
        link = &fence->next;
      }
    }
    trail->last = *link ? trail->last : kept;
  }
  fy_unlock(&device->mutex);
  for (fy_fence *next; settled != NULL; settled = next) {
    next = settled->next;
    settled->then(settled->context, NULL);
    fy_fence_release(settled);
  }
}

// Asks about the trail's fence at `index`, or its last if it has no more and `takes_last` is set.
// Returns whether that had passed.
static bool poll_at(ferry_device *device, fy_trail *trail, size_t index, bool takes_last) {
  fy_lock(&device->mutex);
  uint64_t stream_id = trail->stream_id;
  fy_fence *fence = index == SIZE_MAX ? NULL : trail->first;
  for (size_t i = 0; i < index && fence != NULL; i++) {
    fence = fence->next;
  }
  fence = fy_fence_retain(fence == NULL && takes_last && trail->first ? trail->last : fence);
  fy_unlock(&device->mutex);
  if (fence == NULL) {
    return false;
  }
  bool has_passed;
  ferry_error_destroy(
      device->driver->event_query(device->context, fence->for_threads, &has_passed));
  // After a fault no copy is running.
  has_passed = has_passed || atomic_load(&device->context->fault.reason) != NULL;
  if (has_passed) {
    settle(device, stream_id, fence->covers_until, fence->sequence);
  }
  fy_fence_release(fence);
  return has_passed;
}

void fy_backlog_poll(ferry_device *device) {
  if (atomic_load(&device->backlog.added) == 0) {
    return;
  }
  for (size_t i = 0; i < FY_TRAILS; i++) {
    fy_trail *trail = &device->backlog.trails[i];
    if (!poll_at(device, trail, SIZE_MAX, true)) {
      while (poll_at(device, trail, POLL_STRIDE - 1, false)) {
      }
      while (poll_at(device, trail, 0, false)) {
      }
    }
  }
}

// Needs the mutex.
static bool needs_watcher(const fy_backlog *backlog, const fy_trail *trail) {
  return trail->first != NULL &&
         (backlog->hurriers > 0 || trail->first->sequence < backlog->flushed_until);
}

// Gives the trail's oldest fence, or else null, and then the trail is no longer watched.
static fy_fence *next_to_watch(ferry_device *device, fy_trail *trail) {
  fy_lock(&device->mutex);
  trail->is_watched = needs_watcher(&device->backlog, trail);
  fy_fence *fence = trail->is_watched ? fy_fence_retain(trail->first) : NULL;
  fy_unlock(&device->mutex);
  return fence;
}

static void watch(fy_task *task) {
  fy_trail *trail = FY_CONTAINER_OF(task, fy_trail, task);
  fy_lane *lane = trail->watcher;
  uint64_t stream_id = trail->stream_id;
  for (fy_fence *fence; (fence = next_to_watch(lane->device, trail)) != NULL;) {
    uint64_t until = fence->covers_until;
    uint64_t sequence = fence->sequence;
    // Only a device fault fails a fence, and every later call reports that.
    ferry_error_destroy(fy_fence_wait(fence));
    settle(lane->device, stream_id, until, sequence);
  }
  fy_lane_release(lane);
}

// A trail gets a watcher of its own. Its stream's may be waiting for much later work, or be held up
// in a completion that waits for the very thread that needs the memory.
static void watch_if_needed(ferry_device *device, fy_trail *trail) {
  fy_lock(&device->mutex);
  bool starts = !trail->is_watched && needs_watcher(&device->backlog, trail);
  trail->is_watched |= starts;
  fy_unlock(&device->mutex);
  if (starts) {
    trail->watcher = fy_lane_share_watcher(device, trail->stream_id ^ TRAIL_ID_BIT);
    trail->task.run = watch;
    fy_worker_post(trail->watcher->worker, &trail->task);
  }
}

static void watch_all_that_need_it(ferry_device *device) {
  for (size_t i = 0; i < FY_TRAILS && atomic_load(&device->backlog.added) > 0; i++) {
    watch_if_needed(device, &device->backlog.trails[i]);
  }
}

void fy_backlog_flush(ferry_device *device) {
  fy_lock(&device->mutex);
  device->backlog.flushed_until = atomic_load(&device->backlog.added);
  fy_unlock(&device->mutex);
  watch_all_that_need_it(device);
}

typedef struct placement {
  fy_trail *trail; // Null if none was free.
  bool is_hurried;
  bool is_due_a_poll;
} placement;

static placement append(ferry_device *device, uint64_t stream_id, fy_fence *fence) {
  fy_lock(&device->mutex);
  fy_trail *trail = find_trail(device, stream_id);
  placement placed = {trail, .is_hurried = device->backlog.hurriers > 0};
  if (trail != NULL) {
    if (is_free(trail)) {
      *trail = (fy_trail){.stream_id = stream_id};
    }
    *(trail->first ? &trail->last->next : &trail->first) = fence;
    trail->last = fence;
    fence->next = NULL;
    fence->sequence = atomic_fetch_add(&device->backlog.added, 1);
    placed.is_due_a_poll = ++trail->additions % POLL_STRIDE == 0;
  }
  fy_unlock(&device->mutex);
  return placed;
}

void fy_backlog_add(fy_stream_lease *lease, fy_fence *fence, fy_then_fn *recycle, void *context) {
  ferry_device *device = lease->device;
  if (fence == NULL || !fence->is_reusable || !fy_has_backlog(device)) {
    fy_fence_then(lease, fence, recycle, context);
    return;
  }
  fence->then = recycle;
  fence->context = context;
  placement placed = append(device, lease->facts.id, fence);
  if (placed.trail == NULL) {
    fy_backlog_flush(device); // This frees the trails of streams that have gone.
    fy_fence_then(lease, fence, recycle, context);
    return;
  }
  fy_stream_lease_close(lease);
  if (placed.is_hurried) {
    watch_if_needed(device, placed.trail);
  }
  while (placed.is_due_a_poll && poll_at(device, placed.trail, POLL_STRIDE - 1, false)) {
  }
}

ferry_error *fy_backlog_await(fy_stream_lease *lease) {
  ferry_device *device = lease->device;
  if (!lease->is_borrowed) { // Other threads may keep a stream of ferry's busy for ever.
    fy_fence *fence;
    FY_TRY(fy_fence_record(lease, false, &fence));
    return fy_fence_wait(fence);
  }
  uint64_t added = atomic_load(&device->backlog.added);
  ferry_error *error = fy_stream_drain(device, lease->stream);
  if (added > 0) {
    settle(device, lease->facts.id, added, added - 1);
  }
  return error;
}

static ferry_device *device_of(fy_reclaimer *reclaimer) {
  return FY_CONTAINER_OF(reclaimer, ferry_device, backlog.reclaimer);
}

static void reclaim(fy_reclaimer *reclaimer) {
  fy_backlog_poll(device_of(reclaimer));
}

static void hurry(fy_reclaimer *reclaimer, bool begins) {
  ferry_device *device = device_of(reclaimer);
  fy_lock(&device->mutex);
  device->backlog.hurriers += begins ? 1 : -1;
  fy_unlock(&device->mutex);
  if (begins) {
    watch_all_that_need_it(device);
  }
}

void fy_backlog_drain(ferry_device *device) {
  hurry(&device->backlog.reclaimer, true);
  fy_lanes_drain(device);
  hurry(&device->backlog.reclaimer, false);
}

void fy_backlog_init(ferry_device *device) {
  device->backlog.reclaimer = (fy_reclaimer){reclaim, hurry};
}
