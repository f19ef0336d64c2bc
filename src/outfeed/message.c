#include "outfeed/message.h"

static int64_t *live_of(const ferry_message *message) {
  return (int64_t *)(message->views + message->base.shape->leaf_count);
}

static int64_t *strides_of(const ferry_message *message) {
  return live_of(message) + message->base.shape->dim_count;
}

static bool *padded_of(const ferry_message *message) {
  return (bool *)(strides_of(message) + message->base.shape->dim_count);
}

// Returns the offset of the room to unpack a leaf in, and moves `*end` past it.
static size_t place_unpacked(size_t *end, const ferry_shape *leaf) {
  size_t offset = *end;
  *end = fy_saturating_add(offset, leaf->element_count);
  return offset;
}

fy_footprint fy_message_footprint(const ferry_shape *shape) {
  fy_footprint footprint = {
      .queue_bytes = shape->total_packed_bytes,
      .header_bytes = fy_plain_message_header_bytes(shape),
      .payload_bytes = fy_payload_bytes(shape),
  };
  if (shape->is_plain) {
    return footprint;
  }
  footprint.header_bytes += 2 * shape->dim_count * sizeof(int64_t) + shape->leaf_count;
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  for (size_t i = 0; i < shape->leaf_count; i++) {
    if (fy_leaf_is_packed(leaves[i])) {
      place_unpacked(&footprint.payload_bytes, leaves[i]);
      place_unpacked(&footprint.queue_bytes, leaves[i]);
    }
  }
  return footprint;
}

ferry_error *fy_message_create(fy_room *room, fy_stock *stock, const ferry_shape *shape,
                               const fy_footprint *footprint, const ferry_region *regions,
                               ferry_message **out_message) {
  fy_item *item;
  FY_TRY(
      fy_room_place(room, stock, shape, footprint->header_bytes, footprint->payload_bytes, &item));
  ferry_message *message = fy_message_init(item);
  for (size_t i = 0; !shape->is_plain && i < shape->leaf_count; i++) {
    padded_of(message)[i] = fy_region_is_padded(fy_leaves_of(shape)[i], &regions[i]);
  }
  *out_message = message;
  return NULL;
}

void fy_message_drop(ferry_message *message) {
  bool is_last = atomic_load_explicit(&message->holders, memory_order_acquire) == 1 ||
                 atomic_fetch_sub(&message->holders, 1) == 1;
  if (is_last) {
    ferry_error_destroy(message->error);
    fy_item_free(&message->base);
  }
}

bool fy_message_check(ferry_message *message) {
  const ferry_shape *shape = message->base.shape;
  if (message->error == NULL && !shape->is_plain) {
    message->error = fy_payload_decode_sizes(shape, message->base.payload, live_of(message));
  }
  return message->error == NULL;
}

const int64_t *fy_message_live(const ferry_message *message) {
  return message->base.shape->is_plain ? NULL : live_of(message);
}

bool fy_message_leaf_is_padded(const ferry_message *message, size_t leaf) {
  return !message->base.shape->is_plain && padded_of(message)[leaf];
}

bool fy_messages_are_alike(const ferry_message *a, const ferry_message *b) {
  const ferry_shape *shape = a->base.shape;
  return a->tag == b->tag && (shape == b->base.shape || ferry_shape_equal(shape, b->base.shape)) &&
         (shape->dynamic_leaf_count == 0 ||
          memcmp(live_of(a), live_of(b), shape->dim_count * sizeof(int64_t)) == 0);
}

static bool is_msb_first(const ferry_message *message) {
  return fy_item_room(&message->base)->device->manager->msb_first;
}

// Narrows views of whole images to their live elements, unpacking where that is needed.
static void refine_views(ferry_message *message, size_t payload_end) {
  const ferry_shape *const *leaves = fy_leaves_of(message->base.shape);
  size_t dim = 0;
  for (size_t i = 0; i < message->base.shape->leaf_count; dim += (size_t)leaves[i++]->rank) {
    ferry_view *view = &message->views[i];
    bool padded = padded_of(message)[i];
    view->dims = live_of(message) + dim;
    if (fy_leaf_is_packed(leaves[i])) {
      const void *image = view->data;
      view->data = message->base.payload + place_unpacked(&payload_end, leaves[i]);
      fy_leaf_decode(leaves[i], image, view->dims, padded, is_msb_first(message), view);
    } else {
      view->byte_strides =
          fy_leaf_image_strides(leaves[i], view->dims, padded, strides_of(message) + dim);
    }
  }
}

void fy_message_build_views(ferry_message *message) {
  const ferry_shape *shape = message->base.shape;
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  size_t end = 0;
  for (size_t i = 0; i < shape->leaf_count; i++) {
    message->views[i] = (ferry_view){
        .data = message->base.payload + fy_payload_place(&end, leaves[i]),
        .type = (int32_t)leaves[i]->type,
        .rank = leaves[i]->rank,
        .dims = leaves[i]->dims,
    };
  }
  if (!shape->is_plain) {
    refine_views(message, end);
  }
}

void fy_message_copy_out(const ferry_message *message, const ferry_view *views, int64_t *out_dims) {
  const ferry_shape *shape = message->base.shape;
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  size_t end = 0;
  for (size_t i = 0, dim = 0; i < shape->leaf_count; dim += (size_t)leaves[i++]->rank) {
    const int64_t *live = shape->is_plain ? leaves[i]->dims : live_of(message) + dim;
    fy_leaf_decode(leaves[i], message->base.payload + fy_payload_place(&end, leaves[i]), live,
                   fy_message_leaf_is_padded(message, i), is_msb_first(message), &views[i]);
    if (out_dims != NULL) {
      fy_numbers_copy(&out_dims, live, leaves[i]->rank);
    }
  }
}

const ferry_shape *ferry_message_shape(const ferry_message *message) {
  return message->base.shape;
}

const ferry_view *ferry_message_leaves(const ferry_message *message) {
  return message->views;
}

uint64_t ferry_message_sequence(const ferry_message *message) {
  return message->base.node.sequence;
}

uint64_t ferry_message_tag(const ferry_message *message) {
  return message->tag;
}

bool ferry_message_keep(ferry_message *message) {
  if (message->is_kept || !fy_item_stands_alone(&message->base)) {
    return message->is_kept;
  }
  fy_room *room = fy_item_room(&message->base);
  size_t bytes = message->base.node.bytes;
  message->is_kept = atomic_fetch_add(&room->kept_bytes, bytes) + bytes <= room->keep_limit_bytes;
  if (!message->is_kept) {
    atomic_fetch_sub(&room->kept_bytes, bytes);
  }
  return message->is_kept;
}

void ferry_message_release(ferry_message *message) {
  if (message == NULL || fy_in_forked_child) {
    return;
  }
  fy_room *room = fy_item_room(&message->base);
  if (message->is_kept) {
    atomic_fetch_sub(&room->kept_bytes, message->base.node.bytes);
  }
  atomic_fetch_sub_explicit(&room->lent_items, 1, memory_order_relaxed);
  fy_message_drop(message);
}
