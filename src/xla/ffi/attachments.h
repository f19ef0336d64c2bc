// An attachment gives a feed the name by which programs on one device call it, and a timeout. These
// functions find the feed that a custom call names.
#ifndef FY_XLA_FFI_ATTACHMENTS_H
#define FY_XLA_FFI_ATTACHMENTS_H

#include "base/registry.h"
#include "ferry/xla.h"

typedef enum fy_attachment_kind {
  FY_ATTACHED_INFEED,
  FY_ATTACHED_OUTFEED,
} fy_attachment_kind;

// A call site names its feed with a link. The link remembers the last look-up, so that the next
// takes no lock, but it does not keep the feed alive.
typedef struct fy_feed_link {
  fy_attachment_kind kind;
  const char *name;
  ferry_device *device; // The device that `attachment` was looked up for.
  fy_link attachment;
} fy_feed_link;

// A use keeps a feed alive for one call.
typedef struct fy_feed_use {
  void *feed; // It is a ferry_infeed or a ferry_outfeed.
  int64_t timeout_ns;
  fy_entry *attachment; // It is null if the feed was found by its own name.
  bool has_parts;
} fy_feed_use;

// A new use of the attachment that has the name now, or null.
fy_entry *fy_attachment_find(ferry_device *device, fy_attachment_kind kind, const char *name);

// `own` is the attachment that the call's run was launched with, or null.
FERRY_CHECKED ferry_error *fy_feed_link_acquire(fy_feed_link *link, ferry_device *device,
                                                fy_entry *own, fy_feed_use *out_use);
void fy_feed_link_release(const fy_feed_link *link, const fy_feed_use *use);
void fy_feed_link_free(fy_feed_link *link);

// Gives a use of the feed that is attached to `device` under the link's name now, if there is one.
bool fy_feed_link_find_attached(const fy_feed_link *link, const ferry_device *device,
                                fy_feed_use *out_use);

// Null if the feed was found by its own name.
const ferry_xla_attachment *fy_feed_use_attachment(const fy_feed_use *use);

#endif
