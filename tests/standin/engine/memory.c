// Device, pinned and registered memory.
#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "standin/engine/state.h"

#define MAX_NODES 1024
#define LARGE_BYTES ((size_t)1 << 20)
#define DEVICE_PAGE_BYTES ((size_t)2 << 20)
#define MOST_DENSE_BYTES ((size_t)8 << 20)
#define MOST_PINNED_BYTES ((size_t)64 << 30)

static void *blocks; // A search tree.
static size_t used_bytes[MAX_DEVICES];

static int compare_ranges(const void *left, const void *right) {
  const memory_range *a = left;
  const memory_range *b = right;
  return (a->base >= b->base + b->bytes) - (b->base >= a->base + a->bytes);
}

static block *find_overlap(uintptr_t base, size_t bytes) {
  block **found = tfind(&(memory_range){.base = base, .bytes = bytes}, &blocks, compare_ranges);
  return found != NULL ? *found : NULL;
}

const memory_range *memory_range_at(uintptr_t address) {
  const block *found = find_overlap(address, 1);
  return found != NULL ? &found->range : NULL;
}

char *memory_data(const memory_range *range) {
  return ((const block *)range)->data;
}

// `sign` is 1 or -1.
static void account(const block *item, int sign) {
  size_t blocks_added = (size_t)sign;
  size_t bytes_added = blocks_added * item->range.bytes;
  (item->borrowed ? engine.borrowed : engine.owned)[item->range.device] += blocks_added;
  if (item->range.kind == DEVICE_MEMORY) {
    used_bytes[item->range.device] += bytes_added;
  }
  if (item->borrowed) {
    return;
  }
  standin_usage *usage = &engine.usage;
  bool on_device = item->range.kind == DEVICE_MEMORY;
  *(on_device ? &usage->device_blocks : &usage->pinned_blocks) += blocks_added;
  *(on_device ? &usage->device_bytes : &usage->pinned_bytes) += bytes_added;
  if (usage->pinned_bytes > usage->peak_pinned_bytes) {
    usage->peak_pinned_bytes = usage->pinned_bytes;
  }
}

static block *insert(memory_range range, char *data, bool borrowed) {
  block *item = allocate_zeroed(sizeof *item);
  *item = (block){.range = range, .data = data, .borrowed = borrowed, .node = STANDIN_ANY_NODE};
  if (tsearch(item, &blocks, compare_ranges) == NULL) {
    die("no memory to track an allocation");
  }
  account(item, 1);
  return item;
}

static bool is_mapped(memory_kind kind, size_t bytes) {
  return kind == PINNED_MEMORY || bytes >= LARGE_BYTES;
}

static char *storage_new(memory_kind kind, size_t bytes) {
  if (!is_mapped(kind, bytes)) {
    return malloc(bytes > 0 ? bytes : 1);
  }
  void *data =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    return NULL;
  }
  // Page faults would be most of what dirtying a slab costs. Larger blocks stay sparse.
  if (bytes <= MOST_DENSE_BYTES) {
    madvise(data, bytes, MADV_HUGEPAGE);
  }
  return data;
}

static void storage_free(memory_kind kind, char *data, size_t bytes) {
  if (is_mapped(kind, bytes)) {
    munmap(data, bytes);
  } else {
    free(data);
  }
}

static size_t room_left(memory_kind kind, int device) {
  size_t limit = kind == DEVICE_MEMORY ? engine.settings.device_bytes : MOST_PINNED_BYTES;
  size_t used = kind == DEVICE_MEMORY ? used_bytes[device] : engine.usage.pinned_bytes;
  return used < limit ? limit - used : 0;
}

// Chooses the address, unless the range has one.
static block *back_with_storage(memory_range range, bool borrowed) {
  bool fits = range.bytes <= room_left(range.kind, range.device);
  char *data = fits ? storage_new(range.kind, range.bytes) : NULL;
  if (data == NULL) {
    return NULL;
  }
  if (range.base == 0) {
    range.base = range.kind == DEVICE_MEMORY ? address_reserve(range.bytes) : (uintptr_t)data;
  }
  if (range.base == 0) {
    storage_free(range.kind, data, range.bytes);
    return NULL;
  }
  sample_dirty(data, range.bytes);
  return insert(range, data, borrowed);
}

block *memory_new(memory_kind kind, int context, size_t bytes, bool borrowed) {
  return back_with_storage((memory_range){kind, context_device(context), 0, bytes, true}, borrowed);
}

const memory_range *memory_allocate_borrowed(int device, size_t bytes) {
  const block *item = memory_new(DEVICE_MEMORY, device, bytes, true);
  return item != NULL ? &item->range : NULL;
}

int memory_map(uintptr_t base, int device, size_t bytes) {
  if (!address_is_device(base) || find_overlap(base, bytes) != NULL) {
    return misuse(INVALID_VALUE, STANDIN_BAD_ARGUMENT, "%p is not reserved, or is mapped already",
                  (void *)base);
  }
  block *item = back_with_storage((memory_range){DEVICE_MEMORY, device, base, bytes, true}, true);
  if (item == NULL) {
    return OUT_OF_MEMORY;
  }
  item->is_virtual = true;
  return OK;
}

int device_memory_info(size_t *out_free, size_t *out_total) {
  int status = context_require_own();
  status = status != OK ? status : GIVE(out_total, size_t, engine.settings.device_bytes);
  return status != OK
             ? status
             : GIVE(out_free, size_t, room_left(DEVICE_MEMORY, context_device(context_current())));
}

static int check_memory_call(void) {
  if (engine.settings.forbid_allocation) {
    misuse(OK, STANDIN_ALLOCATION, "allocation and free are forbidden here");
  }
  int status = context_require_own();
  return status != OK ? status : capture_check_unsafe_call();
}

static int prepare_allocation(memory_kind kind, const void *pointer, size_t bytes) {
  if (pointer == NULL || bytes == 0) {
    return misuse(INVALID_VALUE, STANDIN_BAD_ARGUMENT, "a pointer is null, or the size is 0");
  }
  int status = check_memory_call();
  if (status != OK || self.is_xla) {
    return status;
  }
  status = wait_for_long_work(context_device(context_current()));
  return status == OK && kind != DEVICE_MEMORY && engine.settings.fail_pinning ? OUT_OF_MEMORY
                                                                               : status;
}

static int node_of_policy(void) {
  unsigned long nodes[MAX_NODES / LONG_BIT] = {0};
  int mode = 0;
  (void)syscall(SYS_get_mempolicy, &mode, nodes, (long)MAX_NODES, NULL, 0L);
  for (size_t word = 0; word < COUNT_OF(nodes); word++) {
    if (nodes[word] != 0) {
      return (int)word * LONG_BIT + __builtin_ctzl(nodes[word]);
    }
  }
  return STANDIN_ANY_NODE;
}

int memory_allocate(void *out, memory_kind kind, size_t bytes, pinning how) {
  if (is_hip() && bytes == 0) {
    return GIVE(out, void *, NULL);
  }
  int status = prepare_allocation(kind, out, bytes);
  if (status != OK) {
    return status;
  }
  block *item = memory_new(kind, context_current(), bytes, self.is_xla);
  if (item == NULL) {
    return OUT_OF_MEMORY;
  }
  item->range.portable = how.portable;
  item->flags = how.flags;
  if (kind == PINNED_MEMORY) {
    item->node = how.follows_policy ? node_of_policy() : STANDIN_NODE_OF_DEVICE;
  }
  COUNT(device_allocations, kind == DEVICE_MEMORY);
  COUNT(pinned_allocations, kind != DEVICE_MEMORY);
  return GIVE(out, uintptr_t, item->range.base);
}

int memory_register(void *data, size_t bytes, pinning how) {
  int status = prepare_allocation(REGISTERED_MEMORY, data, bytes);
  if (status != OK) {
    return status;
  }
  if (find_overlap((uintptr_t)data, bytes) != NULL) {
    return misuse(is_hip() ? OK : ALREADY_REGISTERED, STANDIN_REGISTERED_TWICE,
                  "%zu bytes at %p are pinned already", bytes, data);
  }
  int device = context_device(context_current());
  memory_range range = {REGISTERED_MEMORY, device, (uintptr_t)data, bytes, how.portable};
  insert(range, data, self.is_xla)->flags = how.flags;
  COUNT(pinned_allocations, 1);
  return OK;
}

bool memory_describe_pinned(uintptr_t address, standin_pinned_block *out_block) {
  const block *item = find_overlap(address, 1);
  if (item == NULL || item->range.kind == DEVICE_MEMORY) {
    return false;
  }
  *out_block = (standin_pinned_block){
      .base = (void *)item->range.base,
      .bytes = item->range.bytes,
      .flags = item->flags,
      .device = item->range.device,
      .node = item->node,
      .is_registered = item->range.kind == REGISTERED_MEMORY,
  };
  return true;
}

// Takes the block out of the tree, so that no new work can use it.
static void withdraw(block *item) {
  const stream *user = order_unseen_user(&item->range);
  if (user != NULL || (item->pending_uses > 0 && !self.is_xla)) {
    misuse(OK, STANDIN_FREED_IN_USE, "nobody has waited for the work that uses %p on stream %p",
           (void *)item->range.base, user != NULL ? stream_handle(user) : NULL);
  }
  tdelete(item, &blocks, compare_ranges);
  account(item, -1);
}

static void discard(block *item) {
  for (int device = 0; item->pending_uses > 0 && device < MAX_DEVICES; device++) {
    (void)wait_for_device(device, false); // A fault ends the uses as well.
  }
  if (item->range.kind == DEVICE_MEMORY && !item->is_virtual) {
    address_release(item->range.base, item->range.bytes);
  }
  if (item->range.kind != REGISTERED_MEMORY) {
    storage_free(item->range.kind, item->data, item->range.bytes);
  }
  free(item);
}

int memory_free(memory_kind kind, uintptr_t base) {
  if (base == 0 && kind != REGISTERED_MEMORY) {
    return OK;
  }
  int status = check_memory_call();
  if (status == OK && self.is_xla) {
    status = wait_for_device(context_device(context_current()), true); // XLA counts on that.
  }
  if (status != OK) {
    return status;
  }
  block *item = find_overlap(base, 1);
  if (item == NULL || item->range.base != base || item->range.kind != kind) {
    return misuse(kind == REGISTERED_MEMORY ? NOT_REGISTERED : INVALID_VALUE, STANDIN_BAD_FREE,
                  "%p does not start a live block of this kind", (void *)base);
  }
  if (item->borrowed && !self.is_xla) {
    return misuse(INVALID_VALUE, STANDIN_DESTROYED_BORROWED, "%p is borrowed", (void *)base);
  }
  COUNT(device_frees, kind == DEVICE_MEMORY);
  COUNT(pinned_frees, kind != DEVICE_MEMORY);
  withdraw(item);
  // CUDA's reference says only that a free may wait. Its guide says that it does, and it has to
  // before it unmaps a whole page.
  bool unmaps = kind != REGISTERED_MEMORY && item->range.bytes >= DEVICE_PAGE_BYTES;
  status = wait_for_device(item->range.device, is_hip() || unmaps);
  status = status != OK || self.is_xla ? status : wait_for_long_work(item->range.device);
  discard(item);
  return status;
}

void memory_release_borrowed(uintptr_t base) {
  block *item = find_overlap(base, 1);
  if (item == NULL || item->range.base != base || !item->borrowed) {
    misuse(OK, STANDIN_BAD_FREE, "%p does not start a borrowed block", (void *)base);
    return;
  }
  withdraw(item);
  discard(item);
}

int memory_resolve(operand *out, uintptr_t address, size_t bytes) {
  *out = (operand){.address = address, .bytes = bytes};
  if (bytes == 0) {
    return OK;
  }
  bool plausible = address != 0 && bytes <= UINTPTR_MAX - address;
  block *home = plausible ? find_overlap(address, bytes) : NULL;
  if (home == NULL && (!plausible || address_is_device(address))) {
    return misuse(INVALID_VALUE, STANDIN_OUT_OF_BOUNDS, "%zu bytes at %p are not allocated", bytes,
                  (void *)address);
  }
  if (home != NULL &&
      (address < home->range.base || address + bytes > home->range.base + home->range.bytes)) {
    return misuse(INVALID_VALUE, STANDIN_OUT_OF_BOUNDS,
                  "%zu bytes at %p cross an edge of the %zu at %p", bytes, (void *)address,
                  home->range.bytes, (void *)home->range.base);
  }
  out->home = home;
  out->on_host = home == NULL || home->range.kind != DEVICE_MEMORY;
  out->data = home != NULL ? home->data + (address - home->range.base) : (char *)address;
  return OK;
}

int memory_resolve_device(operand *out, uintptr_t address, size_t bytes) {
  int status = memory_resolve(out, address, bytes);
  if (status == OK && out->on_host) {
    return misuse(INVALID_VALUE, STANDIN_WRONG_DIRECTION, "%p is not device memory",
                  (void *)address);
  }
  return status;
}
