#include "manager/backlog.h"

#include "base/numbers.h"

enum {
  POLL_STRIDE = 16 // A poll takes about three driver calls, so it is shared among this many fences.
};

// The stream's trail, or else a free one, or null. Needs the mutex.
static fy_trail *find_trail(ferry_device *device, uint64_t stream_id) {
  fy_trail *free_trail = NULL;
  for (size_t i = 0; i < FY_TRAILS; i++) {
    fy_trail *trail = &device->backlog.trails[i];
    if (trail->first == NULL) {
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

// The fences of ferry's own streams go to watchers too, since a lane's own thread may be held up in
// a completion that waits for the caller.
void fy_backlog_flush(ferry_device *device) {
  if (atomic_load(&device->backlog.added) == 0) {
    return;
  }
  for (size_t i = 0; i < FY_TRAILS; i++) {
    fy_trail *trail = &device->backlog.trails[i];
    fy_lock(&device->mutex);
    fy_trail taken = *trail;
    trail->first = NULL;
    fy_unlock(&device->mutex);
    for (fy_fence *fence = taken.first, *next; fence != NULL; fence = next) {
      next = fence->next;
      fy_stream_lease lease = {device, .lane = fy_lane_share_watcher(device, taken.stream_id)};
      fy_fence_then(&lease, fence, fence->then, fence->context);
    }
  }
}

// Gives the trail that took the fence, or null if somebody is waiting for memory or no trail is
// free.
static fy_trail *append(ferry_device *device, uint64_t stream_id, fy_fence *fence,
                        bool *out_is_due) {
  fy_lock(&device->mutex);
  fy_trail *trail = device->backlog.hurriers == 0 ? find_trail(device, stream_id) : NULL;
  if (trail != NULL) {
    if (trail->first == NULL) {
      *trail = (fy_trail){stream_id, .first = fence};
    } else {
      trail->last->next = fence;
    }
    trail->last = fence;
    fence->next = NULL;
    fence->sequence = atomic_fetch_add(&device->backlog.added, 1);
    *out_is_due = ++trail->unpolled % POLL_STRIDE == 0;
  }
  fy_unlock(&device->mutex);
  return trail;
}

void fy_backlog_add(fy_stream_lease *lease, fy_fence *fence, fy_then_fn *recycle, void *context) {
  ferry_device *device = lease->device;
  if (fence == NULL || !fence->is_reusable || !fy_has_backlog(device)) {
    fy_fence_then(lease, fence, recycle, context);
    return;
  }
  fence->then = recycle;
  fence->context = context;
  bool is_due = false;
  fy_trail *trail = append(device, lease->facts.id, fence, &is_due);
  if (trail == NULL) {
    fy_backlog_flush(device); // This frees the trails of streams that have gone.
    fy_fence_then(lease, fence, recycle, context);
    return;
  }
  fy_stream_lease_close(lease);
  while (is_due && poll_at(device, trail, POLL_STRIDE - 1, false)) {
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
    fy_backlog_flush(device);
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
