// An array of blocks, mostly empty, that finds its next entry through two levels of bitmap.
#ifndef FY_PINNED_TABLE_H
#define FY_PINNED_TABLE_H

#include <stdlib.h>

#include "ferry/pinned.h"

typedef struct fy_table {
  ferry_block **slots;
  uint64_t *words;   // A bit for each slot that is not null.
  uint64_t *summary; // A bit for each word that is not zero.
  size_t summary_count;
} fy_table;

// Returns false when memory runs out.
static inline bool fy_table_init(fy_table *table, size_t slot_count) {
  size_t word_count = slot_count / 64 + 1;
  size_t summary_count = word_count / 64 + 1;
  uint64_t *summary = calloc(summary_count + word_count + slot_count, sizeof *summary);
  if (summary == NULL) {
    return false;
  }
  *table = (fy_table){.slots = (ferry_block **)(summary + summary_count + word_count),
                      .words = summary + summary_count,
                      .summary = summary,
                      .summary_count = summary_count};
  return true;
}

static inline void fy_table_deinit(fy_table *table) {
  free(table->summary);
}

static inline uint64_t fy_table_bit(size_t index) {
  return UINT64_C(1) << (index % 64);
}

// A null `block` empties the slot.
static inline void fy_table_set(fy_table *table, size_t slot, ferry_block *block) {
  size_t word = slot / 64;
  table->slots[slot] = block;
  if (block != NULL) {
    table->words[word] |= fy_table_bit(slot);
    table->summary[word / 64] |= fy_table_bit(word);
  } else if ((table->words[word] &= ~fy_table_bit(slot)) == 0) {
    table->summary[word / 64] &= ~fy_table_bit(word);
  }
}

// The entry in the lowest occupied slot from `slot` on, or null.
static inline ferry_block *fy_table_first_from(const fy_table *table, size_t slot) {
  size_t word = slot / 64;
  uint64_t slots = table->words[word] & -fy_table_bit(slot);
  if (slots == 0) {
    size_t group = (word + 1) / 64;
    uint64_t words = table->summary[group] & -fy_table_bit(word + 1);
    while (words == 0) {
      if (++group == table->summary_count) {
        return NULL;
      }
      words = table->summary[group];
    }
    word = group * 64 + (size_t)__builtin_ctzll(words);
    slots = table->words[word];
  }
  return table->slots[word * 64 + (size_t)__builtin_ctzll(slots)];
}

#endif
