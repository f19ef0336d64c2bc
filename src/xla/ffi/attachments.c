#include "xla/ffi/attachments.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/mutex.h"

// There are two counts because links outlive programs: they must not hold up the feed's release,
// which drops its items and lets its manager be destroyed.
struct ferry_xla_attachment {
  fy_attachment_kind kind;
  ferry_device *device;
  const char *name;
  void *feed;
  int64_t timeout_ns;
  atomic_size_t feed_users;   // The owner and the calls in progress.
  atomic_size_t memory_users; // The links, and one for all the feed's users.
};

static fy_mutex mutex;
static void *attachments;
static _Atomic uint64_t generation = 1;

static int compare(const void *left, const void *right) {
  const ferry_xla_attachment *a = left;
  const ferry_xla_attachment *b = right;
  if (a->kind != b->kind) {
    return a->kind < b->kind ? -1 : 1;
  }
  if (a->device != b->device) {
    return (uintptr_t)a->device < (uintptr_t)b->device ? -1 : 1;
  }
  return strcmp(a->name, b->name);
}

static void release_memory(ferry_xla_attachment *attachment) {
  if (attachment != NULL && atomic_fetch_sub(&attachment->memory_users, 1) == 1) {
    free(attachment);
  }
}

static void release_feed(fy_attachment_kind kind, void *feed) {
  if (kind == FY_ATTACHED_INFEED) {
    ferry_infeed_release(feed);
  } else {
    ferry_outfeed_release(feed);
  }
}

static bool try_use(ferry_xla_attachment *attachment) {
  size_t users = atomic_load_explicit(&attachment->feed_users, memory_order_relaxed);
  while (users > 0 && !atomic_compare_exchange_weak(&attachment->feed_users, &users, users + 1)) {
  }
  return users > 0;
}

static void end_use(ferry_xla_attachment *attachment) {
  if (atomic_fetch_sub(&attachment->feed_users, 1) == 1) {
    release_feed(attachment->kind, attachment->feed);
    release_memory(attachment);
  }
}

static ferry_error *check_request(const char *caller, const ferry_xla_attachment *request) {
  if (request->device == NULL || request->name == NULL || request->feed == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s: the device, the name or the feed is null", caller);
  }
  if (strlen(request->name) > FERRY_MAX_NAME_BYTES) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s: the name has %zu bytes, and the limit is %d",
                    caller, strlen(request->name), FERRY_MAX_NAME_BYTES);
  }
  if (request->timeout_ns < FERRY_FOREVER) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "%s: the timeout is %" PRId64 " ns; only FERRY_FOREVER may be negative", caller,
                    request->timeout_ns);
  }
  return NULL;
}

static ferry_error *attach(const char *caller, const ferry_xla_attachment *request,
                           ferry_xla_attachment **out_attachment) {
  FY_TRY(check_request(caller, request));
  size_t name_bytes = strlen(request->name) + 1;
  ferry_xla_attachment *attachment = malloc(sizeof *attachment + name_bytes);
  if (attachment == NULL) {
    return fy_out_of_memory();
  }
  *attachment = *request;
  attachment->name = memcpy(attachment + 1, request->name, name_bytes);
  attachment->feed = request->kind == FY_ATTACHED_INFEED
                         ? (void *)ferry_infeed_retain(request->feed)
                         : (void *)ferry_outfeed_retain(request->feed);
  atomic_init(&attachment->feed_users, 1);
  atomic_init(&attachment->memory_users, 1);

  fy_lock(&mutex);
  ferry_xla_attachment **node = tsearch(attachment, &attachments, compare);
  if (node != NULL) {
    *node = attachment;
    atomic_fetch_add(&generation, 1);
  }
  fy_unlock(&mutex);
  if (node == NULL) {
    end_use(attachment);
    return fy_out_of_memory();
  }
  *out_attachment = attachment;
  return NULL;
}

ferry_error *ferry_xla_attach_infeed(ferry_device *device, const char *name, ferry_infeed *feed,
                                     int64_t timeout_ns, ferry_xla_attachment **out_attachment) {
  FY_REQUIRE(out_attachment);
  ferry_xla_attachment request = {.kind = FY_ATTACHED_INFEED,
                                  .device = device,
                                  .name = name,
                                  .feed = feed,
                                  .timeout_ns = timeout_ns};
  return attach(__func__, &request, out_attachment);
}

ferry_error *ferry_xla_attach_outfeed(ferry_device *device, const char *name, ferry_outfeed *feed,
                                      int64_t timeout_ns, ferry_xla_attachment **out_attachment) {
  FY_REQUIRE(out_attachment);
  ferry_xla_attachment request = {.kind = FY_ATTACHED_OUTFEED,
                                  .device = device,
                                  .name = name,
                                  .feed = feed,
                                  .timeout_ns = timeout_ns};
  return attach(__func__, &request, out_attachment);
}

void ferry_xla_detach(ferry_xla_attachment *attachment) {
  if (attachment == NULL) {
    return;
  }
  fy_lock(&mutex);
  ferry_xla_attachment **node = tfind(attachment, &attachments, compare);
  if (node != NULL && *node == attachment) {
    tdelete(attachment, &attachments, compare);
    atomic_fetch_add(&generation, 1);
  }
  fy_unlock(&mutex);
  end_use(attachment);
}

static void refresh(fy_feed_link *link, ferry_device *device) {
  release_memory(link->attachment);
  ferry_xla_attachment key = {.kind = link->kind, .device = device, .name = link->name};
  link->device = device;
  fy_lock(&mutex);
  ferry_xla_attachment **node = tfind(&key, &attachments, compare);
  link->generation = atomic_load(&generation);
  link->attachment = node ? *node : NULL;
  if (link->attachment != NULL) {
    atomic_fetch_add(&link->attachment->memory_users, 1);
  }
  fy_unlock(&mutex);
}

static ferry_error *find_by_own_name(const fy_feed_link *link, fy_feed_use *out_use) {
  const char *name = link->name[0] != '\0' ? link->name : NULL;
  ferry_infeed *infeed = NULL;
  ferry_outfeed *outfeed = NULL;
  ferry_error *error = link->kind == FY_ATTACHED_INFEED
                           ? ferry_infeed_find(link->device, name, &infeed)
                           : ferry_outfeed_find(link->device, name, &outfeed);
  if (ferry_error_code(error) == FERRY_NOT_FOUND) {
    ferry_error_destroy(error);
    return fy_error(FERRY_NOT_FOUND,
                    "this process has no %s named \"%s\" on that device; make one before the "
                    "program runs, and keep it until the program ends",
                    link->kind == FY_ATTACHED_INFEED ? "infeed" : "outfeed", link->name);
  }
  *out_use = (fy_feed_use){.feed = infeed ? (void *)infeed : (void *)outfeed,
                           .timeout_ns = FERRY_XLA_DEFAULT_TIMEOUT_NS};
  return error;
}

ferry_error *fy_feed_link_acquire(fy_feed_link *link, ferry_device *device, fy_feed_use *out_use) {
  // An attachment that has lost its feed was detached after a change of generation.
  do {
    if (link->generation != atomic_load(&generation) || link->device != device) {
      refresh(link, device);
    }
    if (link->attachment == NULL) {
      return find_by_own_name(link, out_use);
    }
  } while (!try_use(link->attachment));
  *out_use = (fy_feed_use){link->attachment->feed, link->attachment->timeout_ns, link->attachment};
  return NULL;
}

void fy_feed_link_release(const fy_feed_link *link, const fy_feed_use *use) {
  if (use->attachment != NULL) {
    end_use(use->attachment);
  } else {
    release_feed(link->kind, use->feed);
  }
}

void fy_feed_link_free(fy_feed_link *link) {
  release_memory(link->attachment);
}
