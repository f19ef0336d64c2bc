#include "xla/ffi/attachments.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

// The owner and each call in progress hold a use of the entry, which keeps the feed. A call site
// holds only a reference, so that it cannot delay the feed's release or its manager's destruction.
struct ferry_xla_attachment {
  fy_entry entry;
  void *feed;
  int64_t timeout_ns;
  bool has_parts;
  bool is_abandoned; // Set by the owner, and read only after the last use.
  char name[];
};

static fy_registry attachments;

static ferry_xla_attachment *attachment_of(fy_entry *entry) {
  return FY_CONTAINER_OF(entry, ferry_xla_attachment, entry);
}

static fy_feed_use use_of(fy_entry *entry) {
  const ferry_xla_attachment *attachment = attachment_of(entry);
  return (fy_feed_use){attachment->feed, attachment->timeout_ns, entry, attachment->has_parts};
}

static void release_feed(fy_attachment_kind kind, void *feed) {
  if (kind == FY_ATTACHED_INFEED) {
    ferry_infeed_release(feed);
  } else {
    ferry_outfeed_release(feed);
  }
}

static void retire(fy_entry *entry) {
  ferry_xla_attachment *attachment = attachment_of(entry);
  fy_attachment_kind kind = (fy_attachment_kind)entry->name.kind;
  if (attachment->is_abandoned && kind == FY_ATTACHED_INFEED) {
    ferry_infeed_close(attachment->feed, NULL);
  } else if (attachment->is_abandoned) {
    ferry_outfeed_close(attachment->feed, NULL);
  }
  release_feed(kind, attachment->feed);
}

static void destroy(fy_entry *entry) {
  free(attachment_of(entry));
}

static ferry_error *attach(const char *caller, fy_name name, void *feed, int64_t timeout_ns,
                           ferry_xla_attachment **out_attachment) {
  if (name.scope == NULL || name.text == NULL || feed == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s: the device, the name or the feed is null", caller);
  }
  size_t length = strlen(name.text);
  if (length > FERRY_MAX_NAME_BYTES) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s: the name has %zu bytes, and the limit is %d",
                    caller, length, FERRY_MAX_NAME_BYTES);
  }
  if (timeout_ns < FERRY_FOREVER) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "%s: the timeout is %" PRId64 " ns; only FERRY_FOREVER may be negative", caller,
                    timeout_ns);
  }
  ferry_xla_attachment *attachment = malloc(sizeof *attachment + length + 1);
  if (attachment == NULL) {
    return fy_out_of_memory();
  }
  name.text = memcpy(attachment->name, name.text, length + 1);
  attachment->entry =
      (fy_entry){.name = name, .retire = retire, .destroy = destroy, .uses = 1, .references = 1};
  attachment->feed = name.kind == FY_ATTACHED_INFEED ? (void *)ferry_infeed_retain(feed)
                                                     : (void *)ferry_outfeed_retain(feed);
  attachment->timeout_ns = timeout_ns;
  attachment->has_parts = name.kind == FY_ATTACHED_INFEED && ferry_infeed_part_count(feed) > 0;
  attachment->is_abandoned = false;
  ferry_error *error = fy_registry_replace(&attachments, &attachment->entry);
  if (error != NULL) {
    fy_entry_end_use(&attachment->entry);
    return error;
  }
  *out_attachment = attachment;
  return NULL;
}

ferry_error *ferry_xla_attach_infeed(ferry_device *device, const char *name, ferry_infeed *feed,
                                     int64_t timeout_ns, ferry_xla_attachment **out_attachment) {
  FY_REQUIRE(out_attachment);
  return attach(__func__, (fy_name){device, FY_ATTACHED_INFEED, name}, feed, timeout_ns,
                out_attachment);
}

ferry_error *ferry_xla_attach_outfeed(ferry_device *device, const char *name, ferry_outfeed *feed,
                                      int64_t timeout_ns, ferry_xla_attachment **out_attachment) {
  FY_REQUIRE(out_attachment);
  return attach(__func__, (fy_name){device, FY_ATTACHED_OUTFEED, name}, feed, timeout_ns,
                out_attachment);
}

void ferry_xla_detach(ferry_xla_attachment *attachment) {
  if (attachment != NULL) {
    fy_registry_remove(&attachments, &attachment->entry);
    fy_entry_end_use(&attachment->entry);
  }
}

void ferry_xla_abandon(ferry_xla_attachment *attachment) {
  if (attachment == NULL) {
    return;
  }
  if (attachment->entry.name.kind == FY_ATTACHED_INFEED) {
    ferry_infeed_free_name(attachment->feed);
  } else {
    ferry_outfeed_free_name(attachment->feed);
  }
  attachment->is_abandoned = true;
  ferry_xla_detach(attachment);
}

static ferry_error *find_by_own_name(const fy_feed_link *link, ferry_device *device,
                                     fy_feed_use *out_use) {
  const char *name = link->name[0] != '\0' ? link->name : NULL;
  ferry_infeed *infeed = NULL;
  ferry_outfeed *outfeed = NULL;
  ferry_error *error = link->kind == FY_ATTACHED_INFEED
                           ? ferry_infeed_find_latest(device, name, &infeed)
                           : ferry_outfeed_find(device, name, &outfeed);
  if (ferry_error_code(error) == FERRY_NOT_FOUND) {
    ferry_error_destroy(error);
    bool is_infeed = link->kind == FY_ATTACHED_INFEED;
    return fy_error(FERRY_NOT_FOUND,
                    "this process has no %s named \"%s\" on that device; make one before the "
                    "program runs, and %s until the program ends. One on another device, or "
                    "with another manager, does not count",
                    is_infeed ? "infeed" : "outfeed", link->name,
                    is_infeed ? "keep a reference to it, even after closing it,"
                              : "keep it open, since closing frees its name,");
  }
  *out_use = (fy_feed_use){.feed = infeed ? (void *)infeed : (void *)outfeed,
                           .timeout_ns = FERRY_XLA_DEFAULT_TIMEOUT_NS,
                           .has_parts = ferry_infeed_part_count(infeed) > 0};
  return error;
}

fy_entry *fy_attachment_find(ferry_device *device, fy_attachment_kind kind, const char *name) {
  return fy_registry_find(&attachments, (fy_name){device, kind, name});
}

static fy_entry *find_attachment(fy_feed_link *link, ferry_device *device) {
  if (link->device != device) {
    link->device = device;
    fy_link_refresh(&link->attachment, &attachments, device, link->kind, link->name);
  }
  return fy_link_use(&link->attachment, &attachments, (fy_name){device, link->kind, link->name});
}

ferry_error *fy_feed_link_acquire(fy_feed_link *link, ferry_device *device, fy_entry *own,
                                  fy_feed_use *out_use) {
  fy_entry *entry = own != NULL && fy_entry_try_use(own) ? own : find_attachment(link, device);
  if (entry == NULL) {
    return find_by_own_name(link, device, out_use);
  }
  *out_use = use_of(entry);
  return NULL;
}

void fy_feed_link_release(const fy_feed_link *link, const fy_feed_use *use) {
  if (use->attachment != NULL) {
    fy_entry_end_use(use->attachment);
  } else {
    release_feed(link->kind, use->feed);
  }
}

bool fy_feed_link_find_attached(const fy_feed_link *link, const ferry_device *device,
                                fy_feed_use *out_use) {
  fy_entry *entry = fy_registry_find(&attachments, (fy_name){device, link->kind, link->name});
  if (entry != NULL) {
    *out_use = use_of(entry);
  }
  return entry != NULL;
}

const ferry_xla_attachment *fy_feed_use_attachment(const fy_feed_use *use) {
  return use->attachment ? attachment_of(use->attachment) : NULL;
}

void fy_feed_link_free(fy_feed_link *link) {
  fy_entry_release(link->attachment.entry);
}
