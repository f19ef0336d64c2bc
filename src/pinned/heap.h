// Cuts slabs into blocks and joins them again, in constant time, by segregated fit. All records are
// kept outside the slabs, which may be device memory. The pool's mutex guards everything here.
//
// A slab is tiled by its blocks, and no two free ones are neighbours. A split gives the front to a
// new record and a join drops the front's record, so a record's end never moves. Blocks are
// therefore indexed by their ends, and a slab can embed its last block.
#ifndef FY_PINNED_HEAP_H
#define FY_PINNED_HEAP_H

#include "base/numbers.h"
#include "pinned/ranges.h"
#include "pinned/table.h"

enum {
  FY_GRAIN_BYTES = 64, // Every size is a multiple of this.
  // A small block that is released goes to a quick list, for the next request of its size.
  FY_QUICK_MAX_BYTES = 4096,
  FY_QUICK_LIST_BYTES = 256 * 1024, // The most that is kept of each size.
};

struct ferry_block {
  char *data;
  size_t bytes;
  struct fy_pool *pool;
  struct fy_slab *slab; // Null for a fallback block.
  size_t references;    // Zero while idle.
  bool is_free;         // In a size class. False in a quick list, so that nothing joins it.
  bool is_internal;     // See fy_block_set_internal. False while the block is idle.
  bool is_exported;     // See ferry_block_mark_exported. False while the block is idle.
  unsigned quick_bytes; // The bytes in its quick list, from this block on.
  ferry_block *next;    // In its size class, its quick list, the held list or the spare records.
  ferry_block *previous;
  ferry_block *lower; // Its neighbours in the slab.
  ferry_block *higher;
};

typedef struct fy_slab {
  fy_range range;
  void *token;
  struct fy_slab *next;
  fy_table pages; // For each page, the lowest block that ends in it.
  ferry_block last;
} fy_slab;

typedef struct fy_heap {
  ferry_block *quick[FY_QUICK_MAX_BYTES / FY_GRAIN_BYTES + 1];
  fy_table classes; // The first free block of each size class.
  fy_slab *slabs;
  fy_ranges slab_ranges;
  size_t idle_slab_bytes; // In slabs that are one free block.
  ferry_block *spare_records;
  struct fy_record_batch *batches;
} fy_heap;

// Returns null when memory runs out.
fy_slab *fy_slab_create(void *data, size_t bytes, void *token);
void fy_slab_destroy(fy_slab *slab);

// `heap` starts zeroed. Returns false when memory runs out.
bool fy_heap_init(fy_heap *heap);

// Its slabs must have been removed.
void fy_heap_deinit(fy_heap *heap);

void fy_heap_add_slab(fy_heap *heap, fy_slab *slab);

// Frees the blocks in the quick lists, which `idle_slab_bytes` takes to be in use.
void fy_heap_flush_quick_lists(fy_heap *heap);

// Removes idle slabs until they add up to `bytes` or none is left, and returns them as a list.
fy_slab *fy_heap_remove_idle_slabs(fy_heap *heap, size_t bytes);

// A free block of at least `bytes`, which stays free, or null. Null means that nothing fits, and
// leaves the quick lists empty.
ferry_block *fy_heap_find(fy_heap *heap, size_t bytes);

// Takes the first `bytes` of a free block. Returns null when there is no memory for a record.
ferry_block *fy_heap_carve(fy_heap *heap, ferry_block *free_block, size_t bytes);

// Frees a block and joins it to its free neighbours.
void fy_heap_coalesce(fy_heap *heap, ferry_block *block);

// The block, in use or not, that holds `address`, or null.
ferry_block *fy_heap_block_at(const fy_heap *heap, uintptr_t address);

// Takes a block of exactly `bytes` from its quick list, or gives null.
static inline ferry_block *fy_heap_take_quick(fy_heap *heap, size_t bytes) {
  ferry_block *block = bytes <= FY_QUICK_MAX_BYTES ? heap->quick[bytes / FY_GRAIN_BYTES] : NULL;
  if (block != NULL) {
    heap->quick[bytes / FY_GRAIN_BYTES] = block->next;
  }
  return block;
}

static inline void fy_heap_put(fy_heap *heap, ferry_block *block) {
  if (block->bytes <= FY_QUICK_MAX_BYTES) {
    ferry_block **list = &heap->quick[block->bytes / FY_GRAIN_BYTES];
    block->quick_bytes = (unsigned)block->bytes + (*list ? (*list)->quick_bytes : 0);
    if (block->quick_bytes <= FY_QUICK_LIST_BYTES) {
      block->next = *list;
      *list = block;
      return;
    }
  }
  fy_heap_coalesce(heap, block);
}

#endif
