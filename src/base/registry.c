#include "base/registry.h"

#include <search.h>
#include <string.h>

// An entry starts with its name, so a name alone serves as a key.
static int compare(const void *left, const void *right) {
  const fy_name *a = left;
  const fy_name *b = right;
  if (a->scope != b->scope) {
    return (uintptr_t)a->scope < (uintptr_t)b->scope ? -1 : 1;
  }
  if (a->kind != b->kind) {
    return a->kind < b->kind ? -1 : 1;
  }
  return strcmp(a->text, b->text);
}

// With a null `out_existing` the entry always gets the name.
static ferry_error *insert(fy_registry *registry, fy_entry *entry, fy_entry **out_existing) {
  fy_lock(&registry->mutex);
  fy_entry **node = tsearch(entry, &registry->tree, compare);
  if (node != NULL && *node != entry && out_existing != NULL && fy_entry_try_use(*node)) {
    *out_existing = *node;
  } else if (node != NULL) {
    *node = entry;
    atomic_fetch_add(&registry->generation, 1);
  }
  fy_unlock(&registry->mutex);
  return node ? NULL : fy_out_of_memory();
}

ferry_error *fy_registry_replace(fy_registry *registry, fy_entry *entry) {
  return insert(registry, entry, NULL);
}

ferry_error *fy_registry_add(fy_registry *registry, fy_entry *entry, fy_entry **out_existing) {
  *out_existing = NULL;
  return insert(registry, entry, out_existing);
}

// Needs the mutex.
static fy_entry *look_up(fy_registry *registry, const fy_name *name) {
  fy_entry **node = tfind(name, &registry->tree, compare);
  return node ? *node : NULL;
}

bool fy_registry_remove(fy_registry *registry, fy_entry *entry) {
  fy_lock(&registry->mutex);
  bool had_name = look_up(registry, &entry->name) == entry;
  if (had_name) {
    tdelete(entry, &registry->tree, compare);
    atomic_fetch_add(&registry->generation, 1);
  }
  fy_unlock(&registry->mutex);
  return had_name;
}

fy_entry *fy_registry_find(fy_registry *registry, fy_name name) {
  fy_lock(&registry->mutex);
  fy_entry *entry = look_up(registry, &name);
  entry = entry != NULL && fy_entry_try_use(entry) ? entry : NULL;
  fy_unlock(&registry->mutex);
  return entry;
}

void fy_entry_release(fy_entry *entry) {
  if (entry != NULL && atomic_fetch_sub(&entry->references, 1) == 1) {
    entry->destroy(entry);
  }
}

void fy_link_refresh(fy_link *link, fy_registry *registry, const void *scope, int64_t kind,
                     const char *text) {
  fy_name name = {scope, kind, text};
  fy_entry_release(link->entry);
  fy_lock(&registry->mutex);
  *link = (fy_link){atomic_load(&registry->generation), look_up(registry, &name)};
  if (link->entry != NULL) {
    fy_entry_retain(link->entry);
  }
  fy_unlock(&registry->mutex);
}
