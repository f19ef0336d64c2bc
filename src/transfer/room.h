// A feed's own share of pinned and device memory, and the items that live in it.
//
// Small items are laid one after another in shared pages, so that making one costs a lock and
// freeing one an atomic decrement. A large item is a page by itself. A page keeps its items' shapes
// alive, which spares every item a reference count that two threads would fight over.
#ifndef FY_TRANSFER_ROOM_H
#define FY_TRANSFER_ROOM_H

#include "base/prefetch.h"
#include "queue/queue.h"
#include "shape/shape.h"
#include "transfer/payload.h"
#include "transfer/stock.h"
#include "transfer/sublet.h"

#define FY_PAGE_BYTES (128 * FY_KIB)

typedef struct fy_page fy_page;

// The start of every feed item.
typedef struct fy_item {
  fy_queue_node node;
  const ferry_shape *shape;
  fy_page *page;
  char *payload;
} fy_item;

// Lives until its feed and all its pages are gone.
typedef struct fy_room {
  ferry_device *device;
  fy_pool *pinned;
  fy_pool *on_device; // Null where the device's memory is the host's.
  size_t capacity_items;
  size_t capacity_bytes;
  size_t keep_limit_bytes; // Half the room.
  atomic_size_t references;
  atomic_size_t pinned_blocks; // Held from the manager's pool.
  fy_sublet sublet;
  atomic_uint_fast64_t slow_items;

  // The feed's producers' lock guards the open page, so that one lock can do for a whole item.
  alignas(2 * FY_CACHE_LINE) fy_mutex *mutex;
  fy_page *open_page;
  const ferry_shape *quick_shape; // One that the open page keeps already. Or null.
  size_t open_page_used;
  size_t open_page_items;

  alignas(2 * FY_CACHE_LINE) atomic_size_t lent_items; // Held by the feed's readers.
  atomic_size_t kept_bytes;
} fy_room;

FERRY_CHECKED ferry_error *fy_room_create(ferry_device *device, fy_queue *queue,
                                          fy_room **out_room);

// Drops the feed's reference.
void fy_room_close(fy_room *room);

// What one item takes from a room.
typedef struct fy_footprint {
  size_t queue_bytes; // Against the byte capacity.
  size_t header_bytes;
  size_t payload_bytes;
  size_t staging_bytes; // On its way to the device.
  size_t device_bytes;
} fy_footprint;

// Makes room for a full queue of such items, as far as the limits allow. It can wait for the whole
// device.
FERRY_CHECKED ferry_error *fy_room_reserve(fy_room *room, const fy_footprint *footprint);

// An item with `header_bytes` for its owner's struct, and a payload. Only the fy_item in it is set.
FERRY_CHECKED ferry_error *fy_room_place(fy_room *room, fy_stock *stock, const ferry_shape *shape,
                                         size_t header_bytes, size_t payload_bytes,
                                         fy_item **out_item);

// Needs the mutex, and an open page that keeps the shape. Null if the item does not fit there.
static inline fy_item *fy_room_append(fy_room *room, const ferry_shape *shape, size_t header_bytes,
                                      size_t payload_bytes) {
  size_t start = room->open_page_used;
  size_t payload_at = fy_align_up(start + header_bytes, fy_payload_alignment(payload_bytes));
  size_t end = fy_align_up(payload_at + payload_bytes, alignof(max_align_t));
  if (end > FY_PAGE_BYTES) {
    return NULL;
  }
  room->open_page_used = end;
  room->open_page_items++;
  fy_item *item = (fy_item *)((char *)room->open_page + start);
  fy_prefetch_to_write_after(item);
  item->shape = shape;
  item->page = room->open_page;
  item->payload = (char *)room->open_page + payload_at;
  return item;
}

// Needs the mutex. As fy_room_place, but null unless it is just like the item before.
static inline fy_item *fy_room_place_quickly(fy_room *room, const ferry_shape *shape,
                                             size_t header_bytes, size_t payload_bytes) {
  return shape == room->quick_shape ? fy_room_append(room, shape, header_bytes, payload_bytes)
                                    : NULL;
}

void fy_item_free(fy_item *item);
fy_room *fy_item_room(const fy_item *item);

// Whether the item has memory of its own, which holding it would keep from no other item.
bool fy_item_stands_alone(const fy_item *item);

// The stock to pass for one item. Afterwards, fy_room_count_if_slow.
static inline fy_stock fy_room_stock(const fy_room *room, bool in_handler) {
  return (fy_stock){.room = room->pinned, .in_handler = in_handler};
}

static inline void fy_room_count_if_slow(fy_room *room, const fy_stock *stock) {
  if (stock->missed_room) {
    atomic_fetch_add(&room->slow_items, 1);
  }
}

#endif
