#include "transfer/room.h"

#include <stdlib.h>
#include <string.h>

#include "transfer/pipeline.h"

enum {
  MAX_SHARED_ITEM_BYTES = 16 << 10,
  SHAPES_PER_PAGE = 8,
  SLAB_BYTES = 1 << 20,
  // Beyond the queue's own: one item being made, and one being used.
  SPARE_ITEMS = 2,
  // For headers, alignment and those spare items, on top of a quarter of the capacity.
  SLACK_BYTES = 4 << 20,
};

// An open page counts this many holders, so that its items need not be added one by one.
#define OPEN_PAGE_HOLDERS ((size_t)1 << 40)

// A shared page is the start of its block. A page with one item is followed by that item's header,
// and its block is all payload.
struct fy_page {
  fy_room *room;
  ferry_block *block;
  bool is_shared;
  bool is_outside_room;
  size_t shape_count;
  ferry_shape *shapes[SHAPES_PER_PAGE];
  alignas(FY_CACHE_LINE) atomic_size_t holders; // Readers write here; writers read the above.
};

static ferry_error *create_pools(fy_room *room) {
  const ferry_device *device = room->device;
  room->sublet = (fy_sublet){room->device, &room->pinned_blocks};
  size_t limit_bytes =
      fy_saturating_add(room->capacity_bytes, room->capacity_bytes / 4 + SLACK_BYTES);
  fy_pool_options options = {
      .name = "a feed's pinned room",
      .source = fy_sublet_pinned_slabs(&room->sublet),
      .limit_bytes = limit_bytes,
      .slab_bytes = SLAB_BYTES,
      .alignment = FY_CACHE_LINE,
  };
  // One feed must not take the whole pool, or ask for a slab that could never be pinned.
  options.limit_bytes = fy_min(limit_bytes, device->manager->pinned_limit_bytes / 2);
  room->keep_limit_bytes = fy_min(room->capacity_bytes, options.limit_bytes) / 2;
  FY_TRY(fy_pool_create(&options, &room->pinned));
  if (device->driver->capabilities.cpu_addresses_memory) {
    return NULL;
  }

  options.name = "a feed's device room";
  options.source = fy_sublet_device_slabs(&room->sublet);
  options.limit_bytes = fy_min(limit_bytes, device->context->memory_bytes / 4);
  options.alignment = FY_DEVICE_ALIGNMENT;
  return fy_pool_create(&options, &room->on_device);
}

static void release_room(fy_room *room) {
  if (atomic_fetch_sub(&room->references, 1) == 1) {
    ferry_device *device = room->device;
    fy_pool_destroy(room->pinned);
    fy_pool_destroy(room->on_device);
    free(room);
    atomic_fetch_sub(&device->holders, 1);
  }
}

ferry_error *fy_room_create(ferry_device *device, fy_queue *queue, fy_room **out_room) {
  fy_room *room = aligned_alloc(alignof(fy_room), sizeof *room);
  if (room == NULL) {
    return fy_out_of_memory();
  }
  *room = (fy_room){
      .device = device,
      .capacity_items = queue->capacity_items,
      .capacity_bytes = queue->capacity_bytes,
      .references = 1,
      .mutex = &queue->in.mutex,
  };
  atomic_fetch_add(&device->holders, 1);
  ferry_error *error = create_pools(room);
  if (error != NULL) {
    release_room(room);
    return error;
  }
  *out_room = room;
  return NULL;
}

static void release_page(fy_page *page, size_t holders) {
  if (atomic_fetch_sub_explicit(&page->holders, holders, memory_order_acq_rel) != holders) {
    return;
  }
  fy_room *room = page->room;
  ferry_block *block = page->block;
  for (size_t i = 0; i < page->shape_count; i++) {
    ferry_shape_release(page->shapes[i]);
  }
  if (page->is_outside_room) {
    atomic_fetch_sub(&room->pinned_blocks, 1);
  }
  if (!page->is_shared) {
    free(page);
  }
  ferry_block_release(block);
  release_room(room);
}

// `page` may be null.
static void replace_open_page(fy_room *room, fy_page *page) {
  fy_lock(room->mutex);
  fy_page *previous = room->open_page;
  size_t items = room->open_page_items;
  room->open_page = page;
  room->quick_shape = NULL;
  room->open_page_used = sizeof *page;
  room->open_page_items = 0;
  fy_unlock(room->mutex);
  if (previous != NULL) {
    release_page(previous, OPEN_PAGE_HOLDERS - items);
  }
}

void fy_room_close(fy_room *room) {
  replace_open_page(room, NULL);
  release_room(room);
}

static void init_page(fy_page *page, fy_room *room, ferry_block *block, bool is_shared,
                      bool is_outside_room) {
  *page = (fy_page){
      .room = room,
      .block = block,
      .is_shared = is_shared,
      .is_outside_room = is_outside_room,
      .holders = is_shared ? OPEN_PAGE_HOLDERS : 1,
  };
  atomic_fetch_add(&room->references, 1);
  atomic_fetch_add(&room->pinned_blocks, is_outside_room);
}

// Needs the mutex if the page is open.
static bool keep_shape(fy_page *page, const ferry_shape *shape) {
  for (size_t i = 0; i < page->shape_count; i++) {
    if (page->shapes[i] == shape) {
      return true;
    }
  }
  if (page->shape_count == SHAPES_PER_PAGE) {
    return false;
  }
  page->shapes[page->shape_count++] = ferry_shape_retain(shape);
  return true;
}

// Null if the open page cannot take it.
static fy_item *place_in_open_page(fy_room *room, const ferry_shape *shape, size_t header_bytes,
                                   size_t payload_bytes) {
  fy_lock(room->mutex);
  fy_page *page = room->open_page;
  fy_item *item = NULL;
  if (page != NULL && keep_shape(page, shape)) {
    item = fy_room_append(room, shape, header_bytes, payload_bytes);
    // Items outside the room are counted one by one.
    room->quick_shape = page->is_outside_room ? NULL : shape;
  }
  fy_unlock(room->mutex);
  return item;
}

static ferry_error *open_new_page(fy_room *room, const fy_stock *stock) {
  fy_stock own = fy_room_stock(room, stock->in_handler);
  ferry_block *block;
  FY_TRY(fy_stock_acquire(room->device, &own, FY_PAGE_BYTES, &block));
  fy_page *page = ferry_block_data(block);
  init_page(page, room, block, true, own.missed_room);
  replace_open_page(room, page);
  return NULL;
}

static ferry_error *place_alone(fy_room *room, const fy_stock *stock, const ferry_shape *shape,
                                size_t header_bytes, size_t payload_bytes, fy_item **out_item) {
  fy_stock own = fy_room_stock(room, stock->in_handler);
  ferry_block *block;
  FY_TRY(fy_stock_acquire(room->device, &own, payload_bytes, &block));
  fy_page *page =
      aligned_alloc(alignof(fy_page), sizeof *page + fy_align_up(header_bytes, alignof(fy_page)));
  if (page == NULL) {
    ferry_block_release(block);
    return fy_out_of_memory();
  }
  init_page(page, room, block, false, own.missed_room);
  keep_shape(page, shape);
  fy_item *item = (fy_item *)(page + 1);
  *item = (fy_item){.shape = shape, .page = page, .payload = ferry_block_data(block)};
  *out_item = item;
  return NULL;
}

static bool is_small(size_t header_bytes, size_t payload_bytes) {
  return fy_saturating_add(header_bytes, payload_bytes) <= MAX_SHARED_ITEM_BYTES;
}

ferry_error *fy_room_place(fy_room *room, fy_stock *stock, const ferry_shape *shape,
                           size_t header_bytes, size_t payload_bytes, fy_item **out_item) {
  fy_item *item = NULL;
  if (is_small(header_bytes, payload_bytes)) {
    while ((item = place_in_open_page(room, shape, header_bytes, payload_bytes)) == NULL) {
      FY_TRY(open_new_page(room, stock));
    }
  } else {
    FY_TRY(place_alone(room, stock, shape, header_bytes, payload_bytes, &item));
  }
  stock->missed_room |= item->page->is_outside_room;
  *out_item = item;
  return NULL;
}

void fy_item_free(fy_item *item) {
  release_page(item->page, 1);
}

fy_room *fy_item_room(const fy_item *item) {
  return item->page->room;
}

bool fy_item_stands_alone(const fy_item *item) {
  return !item->page->is_shared;
}

static size_t items_in_full_queue(const fy_room *room, const fy_footprint *footprint) {
  // The host platform's rooms grow at either end without waiting, so they need only a start.
  if (room->on_device == NULL) {
    return SPARE_ITEMS;
  }
  size_t by_bytes = room->capacity_bytes / fy_max(footprint->queue_bytes, 1);
  return fy_saturating_add(fy_min(room->capacity_items, by_bytes), SPARE_ITEMS);
}

ferry_error *fy_room_reserve(fy_room *room, const fy_footprint *footprint) {
  size_t items = items_in_full_queue(room, footprint);
  size_t block_bytes = footprint->payload_bytes;
  size_t blocks = items;
  if (is_small(footprint->header_bytes, footprint->payload_bytes)) {
    size_t item_bytes = footprint->header_bytes + footprint->payload_bytes + FY_CACHE_LINE;
    block_bytes = FY_PAGE_BYTES;
    blocks = items / ((FY_PAGE_BYTES - sizeof(fy_page)) / item_bytes) + 2; // Both ends are partial.
  }
  if (footprint->staging_bytes > 0) {
    size_t chunk_bytes = fy_chunk_bytes(room->device, footprint->staging_bytes);
    size_t chunks = fy_min(FY_MAX_CHUNKS, (footprint->staging_bytes - 1) / chunk_bytes + 1);
    size_t chunks_for_pages =
        fy_saturating_multiply(blocks, block_bytes) / chunk_bytes + SPARE_ITEMS;
    block_bytes = chunk_bytes;
    blocks = fy_saturating_add(fy_saturating_multiply(items, chunks), chunks_for_pages);
  }
  FY_TRY(fy_pool_reserve_blocks(room->pinned, block_bytes, blocks));
  return footprint->device_bytes > 0
             ? fy_pool_reserve_blocks(room->on_device, footprint->device_bytes, items)
             : NULL;
}
