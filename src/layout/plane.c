#include "layout/plane.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "layout/transpose.h"

enum {
  BLOCK_CELLS = 1024,
  BLOCK_SIDE = 32,
  SHORT_ROW = 8, // Below this a loop costs more than the cells that it moves.
  MAX_TRANSPOSED_CELL_BYTES = 16,
  MIN_STREAMED_CELL_BYTES = 2048, // Makes a cell's partial cache lines negligible.
  MIN_FILL_CELLS = 64,
  MAX_PATTERN_BYTES = 4096,
};

static void swap_axes(fy_plane *plane) {
  fy_plane_axis inner = plane->inner;
  plane->inner = plane->outer;
  plane->outer = inner;
}

// Moves each cell as its first `head` bytes and, overlapping those, its last `tail`. With constants
// for both, a cell of any small size costs at most two loads and two stores.
FY_SPECIALIZED void move_cells(fy_plane plane, size_t head, size_t tail) {
  size_t tail_start = plane.cell_bytes - tail;
  for (ptrdiff_t row = 0; row < (ptrdiff_t)plane.outer.size; row++) {
    uint8_t *to = plane.to + row * plane.outer.to_stride;
    const uint8_t *from = plane.from + row * plane.outer.from_stride;
    _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < (ptrdiff_t)plane.inner.size; i++) {
      memcpy(to + i * plane.inner.to_stride, from + i * plane.inner.from_stride, head);
      memcpy(to + i * plane.inner.to_stride + tail_start,
             from + i * plane.inner.from_stride + tail_start, tail);
    }
  }
}

FY_SPECIALIZED bool try_moves_of(const fy_plane *plane, size_t move_bytes) {
  if (plane->cell_bytes == move_bytes) {
    move_cells(*plane, move_bytes, 0);
  } else if (plane->cell_bytes < 2 * move_bytes) {
    move_cells(*plane, move_bytes, move_bytes);
  }
  return plane->cell_bytes < 2 * move_bytes;
}

static void copy_block(const fy_plane *block) {
  if (!try_moves_of(block, 1) && !try_moves_of(block, 2) && !try_moves_of(block, 4) &&
      !try_moves_of(block, 8) && !try_moves_of(block, 16) && !try_moves_of(block, 32)) {
    move_cells(*block, block->cell_bytes, 0);
  }
}

static fy_plane corner_at(fy_plane plane, size_t outer, size_t inner) {
  plane.to += (ptrdiff_t)outer * plane.outer.to_stride + (ptrdiff_t)inner * plane.inner.to_stride;
  plane.from +=
      (ptrdiff_t)outer * plane.outer.from_stride + (ptrdiff_t)inner * plane.inner.from_stride;
  plane.outer.size -= outer;
  plane.inner.size -= inner;
  return plane;
}

void fy_plane_copy_cells(const fy_plane *plane) {
  fy_plane all = *plane;
  if (all.inner.size < SHORT_ROW && all.inner.size < all.outer.size) {
    swap_axes(&all);
  }
  bool rows_share_lines = labs(all.outer.from_stride) < labs(all.inner.from_stride) ||
                          labs(all.outer.to_stride) < labs(all.inner.to_stride);
  if (!rows_share_lines || all.outer.size < 2 || all.inner.size <= BLOCK_SIDE) {
    copy_block(&all);
    return;
  }
  size_t height = fy_min(all.outer.size, BLOCK_SIDE);
  size_t width = BLOCK_CELLS / height;
  for (size_t top = 0; top < all.outer.size; top += height) {
    for (size_t left = 0; left < all.inner.size; left += width) {
      fy_plane block = corner_at(all, top, left);
      block.outer.size = fy_min(block.outer.size, height);
      block.inner.size = fy_min(block.inner.size, width);
      copy_block(&block);
    }
  }
}

static void stream_cells(const fy_plane *plane) {
  const fy_kernels *kernels = fy_best_kernels();
  for (size_t outer = 0; outer < plane->outer.size; outer++) {
    for (size_t inner = 0; inner < plane->inner.size; inner++) {
      fy_plane cell = corner_at(*plane, outer, inner);
      kernels->stream(cell.to, cell.from, cell.cell_bytes);
    }
  }
}

// Repeats one cell along each row, by copying ever more of what the row already holds.
static void fill_rows(const fy_plane *plane) {
  size_t row_bytes = plane->inner.size * plane->cell_bytes;
  for (size_t outer = 0; outer < plane->outer.size; outer++) {
    fy_plane row = corner_at(*plane, outer, 0);
    size_t pattern = row.cell_bytes;
    memcpy(row.to, row.from, pattern);
    for (size_t done = pattern; done < row_bytes; done += pattern) {
      pattern = done <= MAX_PATTERN_BYTES ? done : pattern;
      memcpy(row.to + done, row.to, fy_min(pattern, row_bytes - done));
    }
  }
}

// The same cells, visited from the other end of `axis`.
static void reverse(fy_plane *plane, fy_plane_axis *axis) {
  plane->to += (ptrdiff_t)(axis->size - 1) * axis->to_stride;
  plane->from += (ptrdiff_t)(axis->size - 1) * axis->from_stride;
  axis->to_stride = -axis->to_stride;
  axis->from_stride = -axis->from_stride;
}

static bool is_transposition(const fy_plane *plane) {
  ptrdiff_t cell = (ptrdiff_t)plane->cell_bytes;
  return cell <= MAX_TRANSPOSED_CELL_BYTES && (cell & (cell - 1)) == 0 &&
         labs(plane->inner.to_stride) == cell && labs(plane->outer.from_stride) == cell;
}

static void transpose(fy_plane plane, bool streams) {
  if (plane.inner.to_stride < 0) {
    reverse(&plane, &plane.inner);
  }
  if (plane.outer.from_stride < 0) {
    reverse(&plane, &plane.outer);
  }
  fy_transpose(&(fy_transposition){.to = plane.to,
                                   .from = plane.from,
                                   .to_pitch = plane.outer.to_stride,
                                   .from_pitch = plane.inner.from_stride,
                                   .rows = plane.inner.size,
                                   .columns = plane.outer.size,
                                   .cell_bytes = plane.cell_bytes},
               fy_best_tile_shape(), streams);
}

void fy_plane_copy(fy_plane plane, bool streams) {
  // Writes go in order, since a scattered write costs more than a scattered read.
  if (plane.outer.size > 1 &&
      (plane.inner.size == 1 || labs(plane.outer.to_stride) < labs(plane.inner.to_stride))) {
    swap_axes(&plane);
  }
  if (streams && plane.cell_bytes >= MIN_STREAMED_CELL_BYTES) {
    stream_cells(&plane);
  } else if (plane.inner.from_stride == 0 && plane.inner.size >= MIN_FILL_CELLS &&
             plane.inner.to_stride == (ptrdiff_t)plane.cell_bytes) {
    fill_rows(&plane);
  } else if (is_transposition(&plane)) {
    transpose(plane, streams);
  } else {
    fy_plane_copy_cells(&plane);
  }
}
