// The host's device memory, and its locked memory.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "platform/host.h"

#define HUGE_PAGE_BYTES (2 * FY_MIB)
#define DEVICE_ALIGNMENT 256

typedef struct range {
  uintptr_t start;
  size_t bytes;
} range;

// Every device shares the locked ranges. They are sorted by address.
static struct {
  fy_mutex mutex;
  range *ranges;
  size_t count;
} locked;

static ferry_error *exhausted(const char *verb, size_t bytes, int cause, const char *advice) {
  char text[128];
  return fy_error(FERRY_RESOURCE_EXHAUSTED, "cannot %s %zu bytes of host memory: %s%s", verb, bytes,
                  strerror_r(cause, text, sizeof text), advice);
}

// A large mapping starts on a huge page, so that the kernel can back all of it with them: that
// saves most of the page faults and TLB misses of a copy.
static ferry_error *map(size_t bytes, void **out_data) {
  size_t slack = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
  char *mapping = mmap(NULL, fy_saturating_add(bytes, slack), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return exhausted("map", bytes, errno, "");
  }
  if (slack > 0) {
    size_t head = fy_align_up((uintptr_t)mapping, HUGE_PAGE_BYTES) - (uintptr_t)mapping;
    if (head > 0) {
      munmap(mapping, head);
    }
    mapping += head;
    munmap(mapping + fy_align_up(bytes, (size_t)sysconf(_SC_PAGESIZE)), slack - head);
    madvise(mapping, bytes, MADV_HUGEPAGE);
  }
  *out_data = mapping;
  return NULL;
}

ferry_error *fy_host_device_allocate(fy_context *context, size_t bytes, void **out_data) {
  (void)context;
  if (bytes >= HUGE_PAGE_BYTES) {
    return map(bytes, out_data);
  }
  int status = posix_memalign(out_data, DEVICE_ALIGNMENT, bytes);
  return status == 0 ? NULL : exhausted("allocate", bytes, status, "");
}

void fy_host_device_free(fy_context *context, void *data, size_t bytes) {
  (void)context;
  if (bytes >= HUGE_PAGE_BYTES) {
    munmap(data, bytes);
  } else {
    free(data);
  }
}

static size_t count_starting_by(uintptr_t address) {
  size_t low = 0;
  size_t high = locked.count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (locked.ranges[middle].start <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

static ferry_error *remember(range added) {
  fy_lock(&locked.mutex);
  size_t at = count_starting_by(added.start);
  range *ranges = realloc(locked.ranges, (locked.count + 1) * sizeof *ranges);
  if (ranges != NULL) {
    memmove(&ranges[at + 1], &ranges[at], (locked.count - at) * sizeof *ranges);
    ranges[at] = added;
    locked.ranges = ranges;
    locked.count++;
  }
  fy_unlock(&locked.mutex);
  return ranges != NULL ? NULL : fy_out_of_memory();
}

static void forget(uintptr_t start) {
  fy_lock(&locked.mutex);
  size_t after = count_starting_by(start);
  memmove(&locked.ranges[after - 1], &locked.ranges[after], (locked.count - after) * sizeof(range));
  if (--locked.count == 0) {
    free(locked.ranges);
    locked.ranges = NULL;
  }
  fy_unlock(&locked.mutex);
}

ferry_error *fy_host_pinned_allocate(fy_context *context, size_t bytes, void **out_data) {
  (void)context;
  void *data = NULL;
  FY_TRY(map(bytes, &data));
  ferry_error *error = mlock(data, bytes) == 0
                           ? remember((range){(uintptr_t)data, bytes})
                           : exhausted("lock", bytes, errno, " (see ulimit -l)");
  if (error != NULL) {
    munmap(data, bytes);
    return error;
  }
  *out_data = data;
  return NULL;
}

void fy_host_pinned_free(fy_context *context, void *data, size_t bytes) {
  (void)context;
  forget((uintptr_t)data);
  munmap(data, bytes);
}

static bool holds_part_of_page(uintptr_t page, size_t page_bytes) {
  fy_lock(&locked.mutex);
  size_t after = count_starting_by(page + page_bytes - 1);
  range nearest = after > 0 ? locked.ranges[after - 1] : (range){0};
  fy_unlock(&locked.mutex);
  return nearest.start + nearest.bytes > page;
}

// The kernel does not count a page's locks, so a page that another range shares is left locked.
static void unlock(uintptr_t start, size_t bytes) {
  size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  uintptr_t first = start & ~(page_bytes - 1);
  uintptr_t end = fy_align_up(start + bytes, page_bytes);
  first += holds_part_of_page(first, page_bytes) ? page_bytes : 0;
  end -= holds_part_of_page(end - page_bytes, page_bytes) ? page_bytes : 0;
  if (first < end) {
    munlock((void *)first, end - first);
  }
}

// The usual limit on locked memory is far below a batch's size, and the host copies directly
// without the lock too. So a refusal is ignored, and code that pins for a GPU runs on any machine.
ferry_error *fy_host_pinned_register(fy_context *context, void *data, size_t bytes,
                                     bool is_read_only) {
  (void)context;
  (void)is_read_only;
  FY_TRY(remember((range){(uintptr_t)data, bytes}));
  (void)mlock(data, bytes);
  return NULL;
}

void fy_host_pinned_unregister(fy_context *context, void *data, size_t bytes) {
  (void)context;
  forget((uintptr_t)data);
  unlock((uintptr_t)data, bytes);
}

bool fy_host_is_pinned(fy_context *context, const void *data, size_t bytes) {
  (void)context;
  fy_lock(&locked.mutex);
  size_t after = count_starting_by((uintptr_t)data);
  range nearest = after > 0 ? locked.ranges[after - 1] : (range){0};
  fy_unlock(&locked.mutex);
  size_t offset = (uintptr_t)data - nearest.start;
  return offset < nearest.bytes && bytes <= nearest.bytes - offset;
}
