// The table by which anything with a name is found: feeds, functions, attachments and bindings.
//
// An entry has two counts, because a call site remembers its last look-up and may outlive its
// program. `uses` keeps the entry in service, and `references` keeps only its memory.
#ifndef FY_BASE_REGISTRY_H
#define FY_BASE_REGISTRY_H

#include <stdbool.h>

#include "base/error.h"
#include "base/mutex.h"

// Two names are equal if all three parts are.
typedef struct fy_name {
  const void *scope; // Such as a device. It is compared, and never dereferenced.
  int64_t kind;
  const char *text;
} fy_name;

// Embedded in the named object. Both counts start at 1, and all the uses share one reference.
typedef struct fy_entry {
  fy_name name;
  void (*retire)(struct fy_entry *entry); // Called after the last use. May be null.
  void (*destroy)(struct fy_entry *entry);
  atomic_size_t uses;
  atomic_size_t references;
} fy_entry;

// Zeroed memory is an empty registry. It holds no use or reference, so an entry must be removed by
// the time its `retire` returns.
typedef struct fy_registry {
  fy_mutex mutex;
  void *tree;
  _Atomic uint64_t generation; // Goes up whenever an entry gains or loses a name.
} fy_registry;

// Registers the entry under its name, replacing any earlier entry with that name.
FERRY_CHECKED ferry_error *fy_registry_replace(fy_registry *registry, fy_entry *entry);

// The same, but an entry in service keeps its name, and `out_existing` gets a use of that entry.
FERRY_CHECKED ferry_error *fy_registry_add(fy_registry *registry, fy_entry *entry,
                                           fy_entry **out_existing);

// Unregisters the entry. Returns false if it had already been removed or replaced.
bool fy_registry_remove(fy_registry *registry, fy_entry *entry);

// A new use of the entry with that name, or null.
fy_entry *fy_registry_find(fy_registry *registry, fy_name name);

// Adds a use. Returns false if the last use has already ended.
static inline bool fy_entry_try_use(fy_entry *entry) {
  size_t uses = atomic_load_explicit(&entry->uses, memory_order_relaxed);
  while (uses > 0 && !atomic_compare_exchange_weak(&entry->uses, &uses, uses + 1)) {
  }
  return uses > 0;
}

static inline void fy_entry_retain(fy_entry *entry) {
  atomic_fetch_add_explicit(&entry->references, 1, memory_order_relaxed);
}

// Accepts null.
void fy_entry_release(fy_entry *entry);

static inline void fy_entry_end_use(fy_entry *entry) {
  if (atomic_fetch_sub(&entry->uses, 1) == 1) {
    if (entry->retire != NULL) {
      entry->retire(entry);
    }
    fy_entry_release(entry);
  }
}

// Remembers a look-up of one name, so that the next takes no lock. Zeroed memory is a new link.
// Dispose of it with fy_entry_release(link->entry).
typedef struct fy_link {
  uint64_t generation;
  fy_entry *entry; // Null if nothing has the name.
} fy_link;

// Repeats the look-up. The name is passed in parts so that the fast path need not build a struct.
void fy_link_refresh(fy_link *link, fy_registry *registry, const void *scope, int64_t kind,
                     const char *text);

// The entry that has the name now, or null. Its memory lasts until the link's next call.
static inline fy_entry *fy_link_peek(fy_link *link, fy_registry *registry, fy_name name) {
  if (link->generation != atomic_load(&registry->generation)) {
    fy_link_refresh(link, registry, name.scope, name.kind, name.text);
  }
  return link->entry;
}

// The same, with a new use. An entry whose uses have ended is being removed, so the loop retries
// until the link sees the removal.
static inline fy_entry *fy_link_use(fy_link *link, fy_registry *registry, fy_name name) {
  fy_entry *entry;
  while ((entry = fy_link_peek(link, registry, name)) != NULL && !fy_entry_try_use(entry)) {
  }
  return entry;
}

#endif
