// What loaders need of an infeed: tags on their items, a way to stop them, marks, and clearing.
//
// A loader may put through a subclass's `put`, which has no argument for a tag or for a stop. So
// both belong to the thread, for as long as `_put_tagged` lasts.
#ifndef FY_EXT_FEEDS_LOADING_H
#define FY_EXT_FEEDS_LOADING_H

#include "feeds/feed.h"

typedef struct fy_loading {
  const fy_feed_object *end; // The loader's own host end, which has one queue.
  uint64_t tag;
} fy_loading;

// Null unless the calling thread is a loader that is putting a value into this queue.
const fy_loading *fy_loading_find(const void *handle);

// The `should_end` of a put's wait. Its context is an fy_loading, or null.
bool fy_loading_is_stopped(const void *loading);

// Methods of Infeed.
PyObject *fy_loading_put_tagged(fy_feed_object *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *fy_loading_stop(fy_feed_object *self, PyObject *unused);
PyObject *fy_loading_end_epoch(fy_feed_object *self, PyObject *device_id);
PyObject *fy_loading_clear(fy_feed_object *self, PyObject *device_id);

#endif
