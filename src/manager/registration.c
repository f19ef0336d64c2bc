#include "manager/registration.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/worker.h"
#include "pinned/mappings.h"
#include "pinned/ranges.h"

typedef struct registered_set {
  fy_blocking_lock lock; // Held throughout registering and unregistering.
  fy_mutex mutex;        // Guards the ranges, and their `uses` and `is_closing`.
  fy_ranges ranges;
  fy_signal use_ended;
} registered_set;

typedef struct fy_registered_range {
  fy_range range;
  registered_set *set;
  ferry_device *device; // The one that pinned it, of which it holds a reference.
  size_t registrations; // Guarded by the set's blocking lock.
  size_t uses;
  bool is_closing;
} fy_registered_range;

struct ferry_registration {
  ferry_device *device;
  fy_registered_range *range; // Null if there was nothing to pin.
};

static registered_set *set_of(const ferry_device *device) {
  static registered_set sets[FERRY_PLATFORM_ROCM + 1];
  return &sets[device->driver->platform];
}

// Needs either of the set's locks.
static fy_registered_range *find(registered_set *set, const void *data, size_t bytes) {
  fy_range *range = fy_ranges_find_overlap(&set->ranges, (uintptr_t)data, bytes);
  return range ? FY_CONTAINER_OF(range, fy_registered_range, range) : NULL;
}

static ferry_error *share(fy_registered_range *known, const char *data, size_t bytes,
                          fy_registered_range **out_range) {
  uintptr_t offset = (uintptr_t)data - (uintptr_t)known->range.data;
  if (offset >= known->range.bytes || bytes > known->range.bytes - offset) {
    return fy_error(FERRY_ALREADY_EXISTS,
                    "they overlap the %zu bytes at %p that are registered, without lying inside "
                    "them; register the whole range first",
                    known->range.bytes, (void *)known->range.data);
  }
  known->registrations++;
  *out_range = known;
  return NULL;
}

static ferry_error *ask_driver(ferry_device *device, char *data, size_t bytes) {
  const fy_driver *driver = device->driver;
  // HIP would accept the overlap, and then lose track of one of the two ranges.
  if (driver->is_pinned(device->context, data, 1) ||
      driver->is_pinned(device->context, data + bytes - 1, 1)) {
    return fy_error(FERRY_ALREADY_EXISTS, "part of them is pinned already");
  }
  fy_access access = fy_mapping_access(data, bytes);
  if (access == FY_ACCESS_NONE) {
    return fy_error(FERRY_INVALID_ARGUMENT, "not all of them are mapped and readable on the host");
  }
  ferry_error *error =
      driver->pinned_register(device->context, data, bytes, access == FY_ACCESS_READ);
  return error && access == FY_ACCESS_READ ? fy_error_wrap(error, "the mapping is read-only")
                                           : error;
}

// The range is exactly the caller's. Rounding it to pages would leave its neighbours partly pinned,
// and CUDA refuses to copy such memory.
static ferry_error *add(ferry_device *device, char *data, size_t bytes,
                        fy_registered_range **out_range) {
  fy_registered_range *added = malloc(sizeof *added);
  ferry_error *error = added ? ask_driver(device, data, bytes) : fy_out_of_memory();
  if (error != NULL) {
    free(added);
    return error;
  }
  registered_set *set = set_of(device);
  *added = (fy_registered_range){
      .range = {.data = data, .bytes = bytes}, .set = set, .device = device, .registrations = 1};
  atomic_fetch_add(&device->references, 1);
  atomic_fetch_add(&device->manager->registered_bytes, bytes);
  fy_lock(&set->mutex);
  fy_ranges_insert(&set->ranges, &added->range);
  fy_unlock(&set->mutex);
  *out_range = added;
  return NULL;
}

static ferry_error *pin(ferry_device *device, char *data, size_t bytes,
                        fy_registered_range **out_range) {
  registered_set *set = set_of(device);
  fy_blocking_lock_acquire(&set->lock);
  ferry_error *error = NULL;
  fy_registered_range *known = find(set, data, bytes);
  if (known != NULL) {
    error = share(known, data, bytes, out_range);
  } else if (!device->driver->is_pinned(device->context, data, bytes)) {
    error = add(device, data, bytes, out_range);
  }
  fy_blocking_lock_release(&set->lock);
  return error;
}

static ferry_error *refuse_own_thread(const char *verb) {
  return fy_worker_current() == NULL
             ? NULL
             : fy_error(FERRY_FAILED_PRECONDITION,
                        "cannot %s memory inside a completion or a deferred callback, since that "
                        "can wait for the work behind it",
                        verb);
}

ferry_error *ferry_pinned_register(ferry_device *device, const void *data, size_t bytes,
                                   ferry_registration **out_registration) {
  FY_REQUIRE(device);
  FY_REQUIRE(out_registration);
  FY_TRY(fy_fork_check());
  FY_TRY(refuse_own_thread("register"));
  if (bytes > 0) {
    FY_REQUIRE(data);
  }
  if (bytes > UINTPTR_MAX - (uintptr_t)data) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%zu bytes at %p pass the end of the address space",
                    bytes, data);
  }
  ferry_registration *registration = calloc(1, sizeof *registration);
  if (registration == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = bytes > 0 ? pin(device, (char *)data, bytes, &registration->range) : NULL;
  if (error != NULL) {
    free(registration);
    return fy_error_wrap(error, "cannot register %zu bytes at %p", bytes, data);
  }
  registration->device = device;
  atomic_fetch_add(&device->references, 1);
  *out_registration = registration;
  return NULL;
}

// From the first call on, new transfers stage the range, so they cannot keep this waiting.
static bool close_and_is_unused(void *context) {
  fy_registered_range *range = context;
  fy_lock(&range->set->mutex);
  range->is_closing = true;
  bool is_unused = range->uses == 0;
  fy_unlock(&range->set->mutex);
  return is_unused;
}

static void unpin(fy_registered_range *range) {
  registered_set *set = range->set;
  ferry_device *device = range->device;
  fy_signal_await(&set->use_ended, close_and_is_unused, range);
  device->driver->pinned_unregister(device->context, range->range.data, range->range.bytes);
  fy_lock(&set->mutex);
  fy_ranges_remove(&set->ranges, &range->range);
  fy_unlock(&set->mutex);
  atomic_fetch_sub(&device->manager->registered_bytes, range->range.bytes);
  free(range);
  atomic_fetch_sub(&device->references, 1);
}

ferry_error *ferry_pinned_unregister(ferry_registration *registration) {
  if (registration == NULL || fy_in_forked_child) {
    return NULL;
  }
  FY_TRY(refuse_own_thread("unregister"));
  fy_registered_range *range = registration->range;
  if (range != NULL) {
    registered_set *set = range->set;
    fy_blocking_lock_acquire(&set->lock);
    if (--range->registrations == 0) {
      unpin(range);
    }
    fy_blocking_lock_release(&set->lock);
  }
  atomic_fetch_sub(&registration->device->references, 1);
  free(registration);
  return NULL;
}

ferry_error *fy_registration_uses_begin(fy_registration_uses *uses, const ferry_device *device,
                                        const ferry_view *views, size_t count) {
  // There unpinning cannot harm a copy, and an infeed may keep lent memory for any length of time.
  if (device->driver->capabilities.copies_unpinned_memory) {
    return NULL;
  }
  registered_set *set = set_of(device);
  for (size_t i = 0; i < count; i++) {
    if (!fy_ranges_may_hold(&set->ranges, (uintptr_t)views[i].data)) {
      continue;
    }
    if (uses->ranges == NULL) {
      uses->ranges = malloc((count - i) * sizeof *uses->ranges);
    }
    if (uses->ranges == NULL) {
      return fy_out_of_memory();
    }
    fy_lock(&set->mutex);
    fy_registered_range *range = find(set, views[i].data, 1);
    if (range != NULL && !range->is_closing) {
      range->uses++;
      uses->ranges[uses->count++] = range;
    }
    fy_unlock(&set->mutex);
  }
  return NULL;
}

void fy_registration_uses_end(fy_registration_uses *uses) {
  if (uses->count > 0) {
    registered_set *set = uses->ranges[0]->set;
    fy_lock(&set->mutex);
    for (size_t i = 0; i < uses->count; i++) {
      uses->ranges[i]->uses--;
    }
    fy_unlock(&set->mutex);
    fy_signal_notify(&set->use_ended);
  }
  free(uses->ranges);
}

bool fy_copies_directly(const ferry_device *device, const void *data, size_t bytes) {
  registered_set *set = set_of(device);
  bool is_closing = false;
  if (fy_ranges_may_hold(&set->ranges, (uintptr_t)data)) {
    fy_lock(&set->mutex);
    const fy_registered_range *range = find(set, data, 1);
    is_closing = range != NULL && range->is_closing;
    fy_unlock(&set->mutex);
  }
  return !is_closing && device->driver->is_pinned(device->context, data, bytes);
}
