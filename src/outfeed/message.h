// An outfeed's item. The writer fills in only what it must; the reader checks the sizes and builds
// the views, which keeps that work off the program's thread.
#ifndef FY_OUTFEED_MESSAGE_H
#define FY_OUTFEED_MESSAGE_H

#include "ferry/outfeed.h"
#include "transfer/payload.h"
#include "transfer/room.h"

// Unless the shape is plain, the views are followed by the live sizes, the strides, and whether
// each leaf is padded; and the payload is followed by room to unpack the sub-byte leaves.
struct ferry_message {
  fy_item base;
  uint64_t tag;
  ferry_error *error;  // Why it cannot be read.
  atomic_uint holders; // The queue or a reader, and the download.
  bool is_kept;
  ferry_outfeed *feed;   // Retained while the download is in flight.
  ferry_block *snapshot; // Its source, or null if that is the program's own memory.
  ferry_view views[];
};

static inline size_t fy_plain_message_header_bytes(const ferry_shape *shape) {
  return sizeof(ferry_message) + shape->leaf_count * sizeof(ferry_view);
}

static inline ferry_message *fy_message_init(fy_item *item) {
  ferry_message *message = (ferry_message *)item;
  message->error = NULL;
  atomic_init(&message->holders, 1);
  message->is_kept = false;
  return message;
}

fy_footprint fy_message_footprint(const ferry_shape *shape);

// A message with an unwritten tag and payload, for a value in `regions`.
FERRY_CHECKED ferry_error *fy_message_create(fy_room *room, fy_stock *stock,
                                             const ferry_shape *shape,
                                             const fy_footprint *footprint,
                                             const ferry_region *regions,
                                             ferry_message **out_message);

// Drops one holder.
void fy_message_drop(ferry_message *message);

// Once the stored sizes have arrived, checks them. Returns whether the message can be read.
bool fy_message_check(ferry_message *message);

// The rest need a message that has passed that check.
const int64_t *fy_message_live(const ferry_message *message); // Null if the shape is plain.
bool fy_message_leaf_is_padded(const ferry_message *message, size_t leaf);
bool fy_messages_are_alike(const ferry_message *a, const ferry_message *b);

void fy_message_build_views(ferry_message *message);

// Copies it to checked views that have room. `out_dims` may be null.
void fy_message_copy_out(const ferry_message *message, const ferry_view *views, int64_t *out_dims);

#endif
