#include "pinned/heap.h"

enum {
  CLASS_BITS = 5, // Each doubling of size is cut into 32 classes.
  CLASS_COUNT = 64 << CLASS_BITS,
  PAGE_BYTES = 4096, // Finding an address walks the blocks of one page at most.
  RECORDS_PER_BATCH = 64,
};

typedef struct fy_record_batch {
  struct fy_record_batch *next;
  ferry_block records[RECORDS_PER_BATCH];
} fy_record_batch;

static void spare_record(fy_heap *heap, ferry_block *record) {
  record->next = heap->spare_records;
  heap->spare_records = record;
}

static ferry_block *new_record(fy_heap *heap) {
  if (heap->spare_records == NULL) {
    fy_record_batch *batch = malloc(sizeof *batch);
    if (batch == NULL) {
      return NULL;
    }
    batch->next = heap->batches;
    heap->batches = batch;
    for (size_t i = 0; i < RECORDS_PER_BATCH; i++) {
      spare_record(heap, &batch->records[i]);
    }
  }
  ferry_block *record = heap->spare_records;
  heap->spare_records = record->next;
  return record;
}

static size_t class_of(size_t bytes) {
  size_t grains = bytes / FY_GRAIN_BYTES;
  size_t shift = (size_t)(63 - CLASS_BITS - __builtin_clzll(grains | 1 << CLASS_BITS));
  return (shift << CLASS_BITS) + (grains >> shift);
}

static size_t idle_slab_bytes_in(const ferry_block *block) {
  return block->is_free && block->lower == NULL && block->higher == NULL ? block->bytes : 0;
}

static void list_free(fy_heap *heap, ferry_block *block) {
  size_t size_class = class_of(block->bytes);
  block->is_free = true;
  block->previous = NULL;
  block->next = heap->classes.slots[size_class];
  if (block->next != NULL) {
    block->next->previous = block;
  }
  fy_table_set(&heap->classes, size_class, block);
  heap->idle_slab_bytes += idle_slab_bytes_in(block);
}

static void unlist_free(fy_heap *heap, ferry_block *block) {
  heap->idle_slab_bytes -= idle_slab_bytes_in(block);
  block->is_free = false;
  if (block->next != NULL) {
    block->next->previous = block->previous;
  }
  if (block->previous != NULL) {
    block->previous->next = block->next;
  } else {
    fy_table_set(&heap->classes, class_of(block->bytes), block->next);
  }
}

static size_t last_page_of(const ferry_block *block) {
  return ((size_t)(block->data - block->slab->range.data) + block->bytes - 1) / PAGE_BYTES;
}

static void index_block(ferry_block *block) {
  size_t page = last_page_of(block);
  if (block->lower == NULL || last_page_of(block->lower) != page) {
    fy_table_set(&block->slab->pages, page, block);
  }
}

// Makes `block` cover its lower neighbour too.
static void absorb_lower(fy_heap *heap, ferry_block *block) {
  ferry_block *lower = block->lower;
  size_t page = last_page_of(lower);
  if (block->slab->pages.slots[page] == lower) {
    fy_table_set(&block->slab->pages, page, last_page_of(block) == page ? block : NULL);
  }
  block->data = lower->data;
  block->bytes += lower->bytes;
  block->lower = lower->lower;
  if (block->lower != NULL) {
    block->lower->higher = block;
  }
  spare_record(heap, lower);
}

void fy_heap_coalesce(fy_heap *heap, ferry_block *block) {
  if (block->lower != NULL && block->lower->is_free) {
    unlist_free(heap, block->lower);
    absorb_lower(heap, block);
  }
  if (block->higher != NULL && block->higher->is_free) {
    block = block->higher;
    unlist_free(heap, block);
    absorb_lower(heap, block);
  }
  list_free(heap, block);
}

ferry_block *fy_heap_carve(fy_heap *heap, ferry_block *free_block, size_t bytes) {
  if (free_block->bytes == bytes) {
    unlist_free(heap, free_block);
    return free_block;
  }
  ferry_block *front = new_record(heap);
  if (front == NULL) {
    return NULL;
  }
  unlist_free(heap, free_block);
  *front = *free_block;
  front->bytes = bytes;
  front->higher = free_block;
  if (front->lower != NULL) {
    front->lower->higher = front;
  }
  index_block(front);
  free_block->data += bytes;
  free_block->bytes -= bytes;
  free_block->lower = front;
  list_free(heap, free_block);
  return front;
}

void fy_heap_flush_quick_lists(fy_heap *heap) {
  for (size_t bytes = FY_GRAIN_BYTES; bytes <= FY_QUICK_MAX_BYTES; bytes += FY_GRAIN_BYTES) {
    for (ferry_block *block; (block = fy_heap_take_quick(heap, bytes)) != NULL;) {
      fy_heap_coalesce(heap, block);
    }
  }
}

// Any block of a higher class fits. Those of the request's own class may not, so only the first is
// tried.
static ferry_block *good_fit(const fy_heap *heap, size_t bytes) {
  size_t size_class = class_of(bytes);
  ferry_block *first = heap->classes.slots[size_class];
  if (first != NULL && first->bytes >= bytes) {
    return first;
  }
  return fy_table_first_from(&heap->classes, size_class + 1);
}

// Walks the request's own class, which good_fit avoids. It is still far cheaper than growing.
static ferry_block *fit_in_own_class(const fy_heap *heap, size_t bytes) {
  ferry_block *block = heap->classes.slots[class_of(bytes)];
  while (block != NULL && block->bytes < bytes) {
    block = block->next;
  }
  return block;
}

ferry_block *fy_heap_find(fy_heap *heap, size_t bytes) {
  ferry_block *block = good_fit(heap, bytes);
  if (block == NULL) {
    fy_heap_flush_quick_lists(heap);
    block = good_fit(heap, bytes);
  }
  return block ? block : fit_in_own_class(heap, bytes);
}

ferry_block *fy_heap_block_at(const fy_heap *heap, uintptr_t address) {
  fy_range *range = fy_ranges_find(&heap->slab_ranges, address);
  if (range == NULL) {
    return NULL;
  }
  const fy_slab *slab = FY_CONTAINER_OF(range, fy_slab, range);
  size_t page = (address - (uintptr_t)range->data) / PAGE_BYTES;
  ferry_block *block = fy_table_first_from(&slab->pages, page);
  while ((uintptr_t)block->data + block->bytes <= address) {
    block = block->higher;
  }
  return block;
}

fy_slab *fy_slab_create(void *data, size_t bytes, void *token) {
  fy_slab *slab = malloc(sizeof *slab);
  if (slab == NULL) {
    return NULL;
  }
  *slab = (fy_slab){.range = {.data = data, .bytes = bytes},
                    .token = token,
                    .last = {.data = data, .bytes = bytes, .slab = slab}};
  if (!fy_table_init(&slab->pages, last_page_of(&slab->last) + 1)) {
    free(slab);
    return NULL;
  }
  index_block(&slab->last);
  return slab;
}

void fy_slab_destroy(fy_slab *slab) {
  fy_table_deinit(&slab->pages);
  free(slab);
}

void fy_heap_add_slab(fy_heap *heap, fy_slab *slab) {
  slab->next = heap->slabs;
  heap->slabs = slab;
  fy_ranges_insert(&heap->slab_ranges, &slab->range);
  list_free(heap, &slab->last);
}

fy_slab *fy_heap_remove_idle_slabs(fy_heap *heap, size_t bytes) {
  fy_heap_flush_quick_lists(heap);
  fy_slab *removed = NULL;
  for (fy_slab **link = &heap->slabs; *link != NULL && bytes > 0;) {
    fy_slab *slab = *link;
    if (idle_slab_bytes_in(&slab->last) == 0) {
      link = &slab->next;
      continue;
    }
    unlist_free(heap, &slab->last);
    fy_ranges_remove(&heap->slab_ranges, &slab->range);
    bytes -= fy_min(bytes, slab->range.bytes);
    *link = slab->next;
    slab->next = removed;
    removed = slab;
  }
  return removed;
}

bool fy_heap_init(fy_heap *heap) {
  return fy_table_init(&heap->classes, CLASS_COUNT);
}

void fy_heap_deinit(fy_heap *heap) {
  while (heap->batches != NULL) {
    fy_record_batch *batch = heap->batches;
    heap->batches = batch->next;
    free(batch);
  }
  fy_table_deinit(&heap->classes);
}
