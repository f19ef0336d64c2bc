// A treap: a search tree by address that is also a heap by a hash of the address, which balances it
// whatever order the ranges come in.
#include "pinned/ranges.h"

static uintptr_t begin_of(const fy_range *range) {
  return (uintptr_t)range->data;
}

static uint64_t priority_of(const fy_range *range) {
  const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
  uint64_t hash = begin_of(range) * golden_ratio;
  return (hash ^ (hash >> 32)) * golden_ratio;
}

static fy_range **toward(fy_range *node, uintptr_t address) {
  return address < begin_of(node) ? &node->lower : &node->higher;
}

static void update_bounds(fy_ranges *ranges) {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  for (const fy_range *node = ranges->root; node != NULL; node = node->lower) {
    begin = begin_of(node);
  }
  for (const fy_range *node = ranges->root; node != NULL; node = node->higher) {
    end = begin_of(node) + node->bytes;
  }
  atomic_store_explicit(&ranges->begin, begin, memory_order_relaxed);
  atomic_store_explicit(&ranges->end, end, memory_order_relaxed);
}

// Splits the nodes of `tree` between the two sides of `pivot`.
static void split(fy_range *tree, fy_range *pivot) {
  fy_range **lower = &pivot->lower;
  fy_range **higher = &pivot->higher;
  while (tree != NULL) {
    if (begin_of(tree) < begin_of(pivot)) {
      *lower = tree;
      lower = &tree->higher;
    } else {
      *higher = tree;
      higher = &tree->lower;
    }
    tree = *toward(tree, begin_of(pivot));
  }
  *lower = NULL;
  *higher = NULL;
}

static fy_range *join(fy_range *lower, fy_range *higher) {
  if (lower == NULL || higher == NULL) {
    return lower ? lower : higher;
  }
  if (priority_of(lower) > priority_of(higher)) {
    lower->higher = join(lower->higher, higher);
    return lower;
  }
  higher->lower = join(lower, higher->lower);
  return higher;
}

void fy_ranges_insert(fy_ranges *ranges, fy_range *range) {
  fy_range **link = &ranges->root;
  while (*link != NULL && priority_of(*link) > priority_of(range)) {
    link = toward(*link, begin_of(range));
  }
  split(*link, range);
  *link = range;
  update_bounds(ranges);
}

void fy_ranges_remove(fy_ranges *ranges, fy_range *range) {
  fy_range **link = &ranges->root;
  while (*link != range) {
    link = toward(*link, begin_of(range));
  }
  *link = join(range->lower, range->higher);
  update_bounds(ranges);
}

fy_range *fy_ranges_find(const fy_ranges *ranges, uintptr_t address) {
  fy_range *node = ranges->root;
  while (node != NULL && address - begin_of(node) >= node->bytes) {
    node = *toward(node, address);
  }
  return node;
}

fy_range *fy_ranges_find_overlap(const fy_ranges *ranges, uintptr_t address, size_t bytes) {
  fy_range *node = ranges->root;
  while (node != NULL && address - begin_of(node) >= node->bytes &&
         begin_of(node) - address >= bytes) {
    node = *toward(node, address);
  }
  return node;
}
