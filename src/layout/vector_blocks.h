// Transposition of blocks in registers, compiled once for each instruction set.
//
// A riffle is a perfect shuffle of an array of vectors (a deck): zipping the two halves of n cells
// moves the cell at p to 2p mod (n - 1). Transposing a matrix of r rows moves it to rp mod (n - 1).
// So if r is a power of two, log2(r) riffles transpose a matrix with any number of columns, be that
// a square block or pixels of three channels; and as many inverse riffles take it back.
#ifndef FY_LAYOUT_VECTOR_BLOCKS_H
#define FY_LAYOUT_VECTOR_BLOCKS_H

#include "base/numbers.h"
#include "layout/vector.h"

enum {
  MAX_DECK = 2 * FY_MAX_CHANNELS,
};

VECTOR_INLINE void riffle(vector *deck, size_t half, size_t cell_bytes, bool inverse) {
  vector next[MAX_DECK];
  FY_UNROLL
  for (size_t i = 0; i < half; i++) {
    vector_pair pair = inverse ? unzip(deck[2 * i], deck[2 * i + 1], cell_bytes)
                               : zip(deck[i], deck[half + i], cell_bytes);
    next[inverse ? i : 2 * i] = pair.first;
    next[inverse ? half + i : 2 * i + 1] = pair.second;
  }
  FY_UNROLL
  for (size_t i = 0; i < 2 * half; i++) {
    deck[i] = next[i];
  }
}

VECTOR_INLINE void riffle_for(size_t rows, vector *deck, size_t half, size_t cell_bytes,
                              bool inverse) {
  int rounds = __builtin_ctzl(rows);
  FY_UNROLL
  for (int round = 0; round < rounds; round++) {
    riffle(deck, half, cell_bytes, inverse);
  }
}

// The last block of a loop steps back to end on the edge, and redoes a little of the one before.
static inline ptrdiff_t block_start(size_t position, size_t block, size_t size) {
  return (ptrdiff_t)fy_min(position, size - block);
}

// Each lane takes a square with a lane's worth of cells on a side.
VECTOR_INLINE void transpose_block(uint8_t *to, ptrdiff_t to_pitch, const uint8_t *from,
                                   ptrdiff_t from_pitch, size_t cell_bytes) {
  ptrdiff_t side = LANE_BYTES / (ptrdiff_t)cell_bytes;
  vector deck[MAX_DECK];
  FY_UNROLL
  for (ptrdiff_t i = 0; i < side; i++) {
    deck[i] = load_lanes(from + i * from_pitch, side * from_pitch);
  }
  riffle_for((size_t)side, deck, (size_t)side / 2, cell_bytes, false);
  FY_UNROLL
  for (ptrdiff_t i = 0; i < side; i++) {
    store(to + i * to_pitch, deck[i]);
  }
}

VECTOR_INLINE void transpose_blocks(fy_transposition job, size_t cell_bytes) {
  size_t height = VECTOR_BYTES / cell_bytes;
  size_t width = LANE_BYTES / cell_bytes;
  for (size_t top = 0; top < job.rows; top += height) {
    ptrdiff_t row = block_start(top, height, job.rows);
    for (size_t left = 0; left < job.columns; left += width) {
      ptrdiff_t column = block_start(left, width, job.columns);
      transpose_block(job.to + column * job.to_pitch + row * (ptrdiff_t)cell_bytes, job.to_pitch,
                      job.from + row * job.from_pitch + column * (ptrdiff_t)cell_bytes,
                      job.from_pitch, cell_bytes);
    }
  }
}

#endif
