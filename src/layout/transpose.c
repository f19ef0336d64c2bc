// A transposition cannot both read and write sequentially, and memory is slow at any other order.
// So the source is read in tiles a few cache lines wide, each prefetched while the one before is
// being written. A tile is transposed into a buffer one strip of columns at a time, and the buffer
// is written out in long runs of whole lines.
//
// Where the destination's rows start at different places in their lines, each row's runs are skewed
// to meet on line boundaries, and tiles overlap by a line to cover the skew.
#include "layout/transpose.h"

#include <stdalign.h>
#include <string.h>

#include "base/numbers.h"

enum {
  MAX_TILE_ROWS = 256, // With a pitch of a page, the second-level cache holds few more.
  MAX_RUN_BYTES = 512,
  TILE_WIDTH_BYTES = 256, // Memory serves single lines slowly when they are a power of two apart.
  THIN_TILE_BYTES = 8 * 1024, // A matrix with few rows or columns has its tiles stretched to this.
  BUFFER_BYTES = FY_CACHE_LINE * (MAX_TILE_ROWS + FY_CACHE_LINE),
  BURST_BYTES = 1024,      // Prefetching and writing take turns, so that both stay in flight.
  CLASHING_PITCH = 1024,   // Rows a multiple of this apart compete for a few cache sets.
  SMALL_BYTES = 32 * 1024, // Too small to repay tiling.
  CACHED_BYTES = 1024 * 1024,
};

typedef struct tiling {
  const fy_transposition *job;
  const fy_kernels *kernels;
  bool streams;
  size_t rows;
  size_t columns;
  size_t strip_columns;
  size_t first_rows; // The first tiles' sizes bring the others to a line boundary.
  size_t first_columns;
  size_t overlap_rows;
  size_t buffer_pitch;
} tiling;

// Where a tile or a strip lies in the source, without its overlap. It may reach past the edges.
typedef struct tile {
  size_t top;
  size_t left;
  size_t rows;
  size_t columns;
} tile;

// Walks over the source of a tile, a few lines at a time.
typedef struct prefetcher {
  uintptr_t row;
  ptrdiff_t pitch;
  size_t row_bytes;
  size_t rows_left;
  size_t position;
} prefetcher;

// Whether some number of cells brings every row to the start of a line.
static bool can_align(const uint8_t *start, ptrdiff_t pitch, size_t cell_bytes) {
  return pitch % FY_CACHE_LINE == 0 && fy_bytes_to_line(start) % cell_bytes == 0;
}

static void align_tiles(tiling *plan) {
  const fy_transposition *job = plan->job;
  size_t cell = job->cell_bytes;
  if (can_align(job->to, job->to_pitch, cell)) {
    plan->first_rows += fy_bytes_to_line(job->to) / cell;
  } else if (plan->streams) {
    plan->overlap_rows = FY_CACHE_LINE / cell;
  }
  size_t lead_columns = fy_bytes_to_line(job->from) / cell;
  if (can_align(job->from, job->from_pitch, cell) && lead_columns > 0 &&
      job->columns > 4 * plan->strip_columns) {
    plan->first_columns = lead_columns;
  }
}

static tiling plan_tiles(const fy_transposition *job, bool streams) {
  size_t cell = job->cell_bytes;
  size_t columns = FY_CACHE_LINE / cell;
  size_t run_bytes = fy_min(MAX_TILE_ROWS * cell, MAX_RUN_BYTES);
  bool is_short = job->rows * cell <= run_bytes;
  if (is_short) {
    run_bytes = job->rows * cell;
    columns *= fy_max(THIN_TILE_BYTES / (columns * run_bytes), 1);
  } else if (job->columns < columns) {
    run_bytes = fy_max(run_bytes, fy_align_up(THIN_TILE_BYTES / job->columns, FY_CACHE_LINE));
  }
  size_t tile_columns = columns * fy_max(TILE_WIDTH_BYTES / (columns * cell), 1);
  tiling plan = {.job = job,
                 .kernels = fy_best_kernels(),
                 .streams = streams,
                 .rows = run_bytes / cell,
                 .columns = tile_columns,
                 .strip_columns = columns,
                 .first_rows = run_bytes / cell,
                 .first_columns = tile_columns,
                 .buffer_pitch = is_short ? run_bytes : run_bytes + FY_CACHE_LINE};
  if (!is_short) {
    align_tiles(&plan);
  }
  return plan;
}

// Tiles go along the source's rows, whose pages are then still in the TLB.
static tile tile_after(const tiling *plan, tile at) {
  if (at.left + at.columns < plan->job->columns) {
    return (tile){at.top, at.left + at.columns, at.rows, plan->columns};
  }
  return (tile){at.top + at.rows, 0, plan->rows, plan->first_columns};
}

static fy_transposition crop(const fy_transposition *job, tile at, size_t overlap_rows) {
  fy_transposition part = *job;
  part.from += (ptrdiff_t)at.top * job->from_pitch + (ptrdiff_t)(at.left * job->cell_bytes);
  part.to += (ptrdiff_t)at.left * job->to_pitch + (ptrdiff_t)(at.top * job->cell_bytes);
  part.rows = fy_min(job->rows - at.top, at.rows + overlap_rows);
  part.columns = fy_min(job->columns - at.left, at.columns);
  return part;
}

static prefetcher prefetcher_for(const tiling *plan, tile at) {
  if (at.top >= plan->job->rows) {
    return (prefetcher){.rows_left = 0};
  }
  fy_transposition part = crop(plan->job, at, plan->overlap_rows);
  size_t row_bytes = part.columns * part.cell_bytes;
  bool is_dense = part.from_pitch == (ptrdiff_t)row_bytes;
  // A row that starts inside a line shares that line with the tile before, which has fetched it.
  return (prefetcher){.row = (uintptr_t)part.from + FY_CACHE_LINE - 1,
                      .pitch = part.from_pitch,
                      .row_bytes = is_dense ? row_bytes * part.rows : row_bytes,
                      .rows_left = is_dense ? 1 : part.rows};
}

static void prefetch(prefetcher *ahead, size_t lines) {
  for (; lines > 0 && ahead->rows_left > 0; lines--) {
    __builtin_prefetch((const void *)(ahead->row + ahead->position), 0, 2);
    ahead->position += FY_CACHE_LINE;
    if (ahead->position >= ahead->row_bytes) {
      ahead->row += (uintptr_t)ahead->pitch;
      ahead->position = 0;
      ahead->rows_left--;
    }
  }
}

// Transposing one-byte cells reads a quarter of a line at a time from more rows than a cache set
// holds. Each line is first copied out whole, so that it is not evicted between its quarters.
static void transpose_clashing_bytes(const tiling *plan, const fy_transposition *part) {
  alignas(FY_CACHE_LINE) uint8_t lines[FY_CACHE_LINE][FY_CACHE_LINE];
  for (size_t top = 0; top < part->rows; top += FY_COUNT_OF(lines)) {
    fy_transposition band = crop(part, (tile){top, 0, FY_COUNT_OF(lines), FY_CACHE_LINE}, 0);
    for (size_t row = 0; row < band.rows; row++) {
      memcpy(lines[row], band.from + (ptrdiff_t)row * band.from_pitch, FY_CACHE_LINE);
    }
    band.from = (const uint8_t *)lines;
    band.from_pitch = FY_CACHE_LINE;
    plan->kernels->transpose(&band);
  }
}

static void fill_buffer(const tiling *plan, fy_transposition part, uint8_t *buffer) {
  part.to = buffer;
  part.to_pitch = (ptrdiff_t)plan->buffer_pitch;
  if (part.cell_bytes == 1 && part.columns == FY_CACHE_LINE &&
      part.from_pitch % CLASHING_PITCH == 0) {
    transpose_clashing_bytes(plan, &part);
  } else {
    plan->kernels->transpose(&part);
  }
}

static void write_run(const tiling *plan, uint8_t *to, const uint8_t *from, size_t bytes,
                      prefetcher *ahead) {
  for (size_t done = 0, burst; done < bytes; done += burst) {
    burst = fy_min(bytes - done, fy_bytes_to_line(to + done) + BURST_BYTES);
    prefetch(ahead, burst / FY_CACHE_LINE + 1);
    if (plan->streams) {
      plan->kernels->stream(to + done, from + done, burst);
    } else {
      memcpy(to + done, from + done, burst);
    }
  }
}

static void drain_buffer(const tiling *plan, tile at, const fy_transposition *part,
                         const uint8_t *buffer, prefetcher *ahead) {
  size_t row_bytes = part->rows * part->cell_bytes;
  if (part->to_pitch == (ptrdiff_t)row_bytes && plan->buffer_pitch == row_bytes) {
    write_run(plan, part->to, buffer, part->columns * row_bytes, ahead);
    return;
  }
  for (size_t i = 0; i < part->columns; i++) {
    uint8_t *to = part->to + (ptrdiff_t)i * part->to_pitch;
    size_t skew = plan->overlap_rows > 0 ? fy_bytes_to_line(to) : 0;
    size_t end = fy_min(at.rows * part->cell_bytes + skew, row_bytes);
    size_t start = at.top > 0 ? fy_min(skew, end) : 0;
    write_run(plan, to + start, buffer + i * plan->buffer_pitch + start, end - start, ahead);
  }
}

// Not inlined, so that only large jobs have the buffer on their stack.
__attribute__((noinline)) static void transpose_in_tiles(const fy_transposition *job,
                                                         bool streams) {
  alignas(FY_CACHE_LINE) uint8_t buffer[BUFFER_BYTES];
  tiling plan = plan_tiles(job, streams);
  for (tile at = {0, 0, plan.first_rows, plan.first_columns}; at.top < job->rows;
       at = tile_after(&plan, at)) {
    prefetcher ahead = prefetcher_for(&plan, tile_after(&plan, at));
    size_t right = fy_min(at.left + at.columns, job->columns);
    for (tile strip = at; strip.left < right; strip.left += strip.columns) {
      strip.columns = fy_min(plan.strip_columns, right - strip.left);
      fy_transposition part = crop(job, strip, plan.overlap_rows);
      fill_buffer(&plan, part, buffer);
      drain_buffer(&plan, strip, &part, buffer, &ahead);
    }
  }
}

static bool gains_from_tiles(const fy_transposition *job, bool streams) {
  size_t row_bytes = job->rows * job->cell_bytes;
  size_t bytes = row_bytes * job->columns;
  bool has_only_short_runs = row_bytes < FY_CACHE_LINE && job->to_pitch != (ptrdiff_t)row_bytes;
  if (bytes <= SMALL_BYTES || has_only_short_runs) {
    return false;
  }
  bool is_thin = fy_min(job->rows, job->columns) <= FY_MAX_CHANNELS;
  bool clashes = job->to_pitch % CLASHING_PITCH == 0 || job->from_pitch % CLASHING_PITCH == 0;
  return streams || (!is_thin && (clashes || bytes > CACHED_BYTES));
}

void fy_transpose(const fy_transposition *job, bool streams) {
  if (gains_from_tiles(job, streams)) {
    transpose_in_tiles(job, streams);
  } else {
    fy_best_kernels()->transpose(job);
  }
}
