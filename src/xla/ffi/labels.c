#include "xla/ffi/labels.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/mutex.h"
#include "ferry/xla.h"
#include "xla/hash.h"

// A tag is a hash with this bit set, which keeps it apart from the numbers and addresses that other
// writers choose as tags.
#define TAG_BIT (UINT64_C(1) << 63)

typedef struct stored_label {
  uint64_t tag;
  size_t bytes;
  char data[];
} stored_label;

static fy_mutex mutex;
static void *labels;

static int compare(const void *left, const void *right) {
  const stored_label *a = left;
  const stored_label *b = right;
  return (a->tag > b->tag) - (a->tag < b->tag);
}

// Adds `wanted` unless an equal label is stored, and returns the stored one. A label whose tag is
// taken gets the next free tag. Returns null when memory runs out.
static const stored_label *store(stored_label *wanted) {
  for (;; wanted->tag = (wanted->tag + 1) | TAG_BIT) {
    stored_label **node = tsearch(wanted, &labels, compare);
    if (node == NULL) {
      return NULL;
    }
    if ((*node)->bytes == wanted->bytes &&
        memcmp((*node)->data, wanted->data, wanted->bytes) == 0) {
      return *node;
    }
  }
}

ferry_error *fy_labels_intern(const char *data, size_t bytes, uint64_t *out_tag) {
  stored_label *wanted = malloc(sizeof *wanted + bytes + 1);
  if (wanted == NULL) {
    return fy_out_of_memory();
  }
  *wanted = (stored_label){.tag = fy_hash_bytes(data, bytes) | TAG_BIT, .bytes = bytes};
  memcpy(wanted->data, data, bytes);
  wanted->data[bytes] = '\0';

  fy_lock(&mutex);
  const stored_label *stored = store(wanted);
  fy_unlock(&mutex);
  if (stored != wanted) {
    free(wanted);
  }
  if (stored == NULL) {
    return fy_out_of_memory();
  }
  *out_tag = stored->tag;
  return NULL;
}

const char *ferry_xla_get_label(uint64_t tag, size_t *out_bytes) {
  stored_label key = {.tag = tag};
  fy_lock(&mutex);
  stored_label **node = tfind(&key, &labels, compare);
  const stored_label *found = node ? *node : NULL;
  fy_unlock(&mutex);
  if (found == NULL) {
    return NULL;
  }
  if (out_bytes != NULL) {
    *out_bytes = found->bytes;
  }
  return found->data;
}
