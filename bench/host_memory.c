#include "host_memory.h"

#include <stdlib.h>
#include <string.h>

#include "base/numa.h"
#include "report.h"

static bool try_to_register(host_memory *self) {
  ferry_error *error =
      ferry_pinned_register(self->rig->device, self->data, self->bytes, &self->registration);
  if (ferry_error_code(error) != FERRY_RESOURCE_EXHAUSTED) {
    must(error);
    return true;
  }
  ferry_error_destroy(error);
  return false;
}

host_memory host_memory_create(const rig *on, memory_kind kind, size_t bytes) {
  host_memory self = {on, kind, .bytes = bytes};
  fy_numa_scope scope = fy_numa_prefer(ferry_device_numa_node(on->device));
  if (kind == PINNED) {
    self.data = raw_allocate_pinned(on->raw, bytes);
    self.is_pinned = self.data != NULL;
  }
  if (self.data == NULL) {
    self.data = reserve_pages(bytes);
  }
  memset(self.data, 0, bytes);
  fy_numa_restore(scope);
  if (kind == REGISTERED) {
    self.is_pinned = try_to_register(&self);
  }
  if (kind != PAGEABLE && !self.is_pinned) {
    report_note(
        "%s could not be pinned (see ulimit -l), so pinned and registered rows of that much "
        "use pageable memory.",
        size_label(bytes).text);
  }
  return self;
}

void host_memory_destroy(const host_memory *self) {
  must(ferry_pinned_unregister(self->registration));
  if (self->kind == PINNED && self->is_pinned) {
    raw_free_pinned(self->rig->raw, self->data, self->bytes);
  } else {
    free(self->data);
  }
}
