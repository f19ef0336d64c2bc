// The transposition kernel, compiled once for each instruction set: by channels where a matrix has
// few rows or columns, and otherwise in blocks.
#ifndef FY_LAYOUT_VECTOR_TRANSPOSE_H
#define FY_LAYOUT_VECTOR_TRANSPOSE_H

#include "layout/vector_blocks.h"

// From pixels that lie back to back to a row for each channel, or the reverse. Each lane handles 32
// bytes of each channel, so that the deck has an even number of vectors.
VECTOR_INLINE void transpose_channels(fy_transposition job, size_t channels, size_t cell_bytes,
                                      bool to_pixels) {
  size_t pixels = to_pixels ? job.columns : job.rows;
  size_t block = 2 * VECTOR_BYTES / cell_bytes;
  ptrdiff_t cards = 2 * (ptrdiff_t)channels;
  for (size_t first = 0; first < pixels; first += block) {
    ptrdiff_t in_row = block_start(first, block, pixels) * (ptrdiff_t)cell_bytes;
    ptrdiff_t in_pixels = in_row * (ptrdiff_t)channels;
    vector deck[MAX_DECK];
    FY_UNROLL
    for (ptrdiff_t i = 0; i < cards; i++) {
      deck[i] = to_pixels
                    ? load_lanes(job.from + i / 2 * job.from_pitch + in_row + i % 2 * LANE_BYTES,
                                 2 * LANE_BYTES)
                    : load_lanes(job.from + in_pixels + i * LANE_BYTES, cards * LANE_BYTES);
    }
    bool by_channels = to_pixels && (channels & (channels - 1)) == 0; // Fewer and cheaper rounds.
    riffle_for(by_channels ? channels : 2 * LANE_BYTES / cell_bytes, deck, channels, cell_bytes,
               to_pixels && !by_channels);
    FY_UNROLL
    for (ptrdiff_t i = 0; i < cards; i++) {
      if (to_pixels) {
        store_lanes(job.to + in_pixels + i * LANE_BYTES, cards * LANE_BYTES, deck[i]);
      } else {
        store_lanes(job.to + i / 2 * job.to_pitch + in_row + i % 2 * LANE_BYTES, 2 * LANE_BYTES,
                    deck[i]);
      }
    }
  }
}

// The deck stays in registers only if its size is a constant. Blocks are as fast for wide pixels.
VECTOR_INLINE bool try_count(const fy_transposition *job, size_t channels, size_t cell_bytes,
                             bool to_pixels) {
  bool is_narrow = channels <= 3 || channels * cell_bytes <= LANE_BYTES;
  if (!is_narrow || channels != (to_pixels ? job->rows : job->columns)) {
    return false;
  }
  transpose_channels(*job, channels, cell_bytes, to_pixels);
  return true;
}

// Returns false, having done nothing, unless the job is one of few channels and many pixels.
VECTOR_INLINE bool try_channels(const fy_transposition *job, size_t cell_bytes, bool to_pixels) {
  size_t channels = to_pixels ? job->rows : job->columns;
  size_t pixels = to_pixels ? job->columns : job->rows;
  ptrdiff_t pixel_pitch = to_pixels ? job->to_pitch : job->from_pitch;
  if (pixel_pitch != (ptrdiff_t)(channels * cell_bytes) || pixels * cell_bytes < 2 * VECTOR_BYTES) {
    return false;
  }
  return try_count(job, 2, cell_bytes, to_pixels) || try_count(job, 3, cell_bytes, to_pixels) ||
         try_count(job, 4, cell_bytes, to_pixels) || try_count(job, 5, cell_bytes, to_pixels) ||
         try_count(job, 6, cell_bytes, to_pixels) || try_count(job, 7, cell_bytes, to_pixels) ||
         try_count(job, FY_MAX_CHANNELS, cell_bytes, to_pixels);
}

VECTOR_INLINE void transpose_as(const fy_transposition *job, size_t cell_bytes) {
  if (try_channels(job, cell_bytes, false) || try_channels(job, cell_bytes, true)) {
    return;
  }
  if (job->rows * cell_bytes >= VECTOR_BYTES && job->columns * cell_bytes >= LANE_BYTES) {
    transpose_blocks(*job, cell_bytes);
  } else {
    NARROWER_KERNELS.transpose(job);
  }
}

static VECTOR_TARGET void transpose(const fy_transposition *job) {
  switch (job->cell_bytes) {
  case 1:
    transpose_as(job, 1);
    break;
  case 2:
    transpose_as(job, 2);
    break;
  case 4:
    transpose_as(job, 4);
    break;
  case 8:
    transpose_as(job, 8);
    break;
  default:
    fy_portable_kernels.transpose(job);
  }
}

#endif
