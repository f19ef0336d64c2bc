// A transposition cannot both read and write sequentially, and memory is slow at any other order.
// So the source is read in tiles a few cache lines wide, each prefetched while the one before is
// being transposed. A tile is transposed into a buffer one strip of columns at a time, and the
// buffer is written out in long runs of whole lines while the next strip fills a second one.
//
// Prefetching, transposing and writing take turns of one band each. A core can wait for only a few
// lines at once, so in a longer turn either it or the memory would stand idle.
#include "layout/transpose.h"

#include <stdalign.h>
#include <string.h>

#include "base/numbers.h"

enum {
  CACHE_WAYS = 8,          // Of the first level, at least.
  SMALL_BYTES = 32 * 1024, // Too small to repay tiling.
  CACHED_BYTES = 1024 * 1024,
};

// Where a tile or a part of one lies in the source, without its overlap. It may pass the edges.
typedef struct tile {
  size_t top;
  size_t left;
  size_t rows;
  size_t columns;
} tile;

// Walks over the source of a tile, a few lines at a time.
typedef struct tile_prefetcher {
  uintptr_t row;
  ptrdiff_t pitch;
  size_t row_bytes;
  size_t rows_left;
  size_t position;
} tile_prefetcher;

// Walks over a transposed strip in its buffer, a few runs at a time.
typedef struct strip_writer {
  uint8_t *to;
  const uint8_t *from;
  size_t runs_left;
  size_t run_bytes; // Without the overlap.
  size_t row_bytes; // With it.
  bool has_tile_above;
} strip_writer;

typedef struct tiled_job {
  const fy_transposition *job;
  const fy_kernels *kernels;
  bool streams;
  fy_tiling tiling;
  tile_prefetcher ahead;
  strip_writer behind;
} tiled_job;

// Tiles go along the source's rows, whose pages are then still in the TLB.
static tile tile_after(const tiled_job *self, tile at) {
  if (at.left + at.columns < self->job->columns) {
    return (tile){at.top, at.left + at.columns, at.rows, self->tiling.columns};
  }
  return (tile){at.top + at.rows, 0, self->tiling.rows, self->tiling.first_columns};
}

static fy_transposition crop(const fy_transposition *job, tile at, size_t overlap_rows) {
  fy_transposition part = *job;
  part.from += (ptrdiff_t)at.top * job->from_pitch + (ptrdiff_t)(at.left * job->cell_bytes);
  part.to += (ptrdiff_t)at.left * job->to_pitch + (ptrdiff_t)(at.top * job->cell_bytes);
  part.rows = fy_min(job->rows - at.top, at.rows + overlap_rows);
  part.columns = fy_min(job->columns - at.left, at.columns);
  return part;
}

static tile_prefetcher prefetcher_for(const tiled_job *self, tile at) {
  if (at.top >= self->job->rows) {
    return (tile_prefetcher){.rows_left = 0};
  }
  fy_transposition part = crop(self->job, at, self->tiling.overlap_rows);
  size_t row_bytes = part.columns * part.cell_bytes;
  bool is_dense = part.from_pitch == (ptrdiff_t)row_bytes;
  // A row that starts inside a line shares that line with the tile before, which has fetched it.
  return (tile_prefetcher){.row = (uintptr_t)part.from + FY_CACHE_LINE - 1,
                           .pitch = part.from_pitch,
                           .row_bytes = is_dense ? row_bytes * part.rows : row_bytes,
                           .rows_left = is_dense ? 1 : part.rows};
}

FY_SPECIALIZED void prefetch_tile(tile_prefetcher *ahead, size_t lines) {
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

// Brings the band at `top`, or else the next strip's first, into the first-level cache. That cannot
// hold rows that clash, and the processor foresees rows that are close together.
static void prefetch_band(const fy_transposition *strip, size_t top, size_t rows) {
  size_t width = strip->columns * strip->cell_bytes;
  if (fy_pitch_clashes(strip->from_pitch) || width > FY_CACHE_LINE ||
      strip->from_pitch == (ptrdiff_t)width) {
    return;
  }
  uintptr_t pitch = (uintptr_t)strip->from_pitch;
  uintptr_t row_end =
      (uintptr_t)strip->from + width - 1 + (top < strip->rows ? top * pitch : width);
  for (size_t row = 0; row < rows; row++) {
    __builtin_prefetch((const void *)(row_end + row * pitch), 0, 3);
  }
}

static strip_writer writer_for(const tiled_job *self, tile at, const fy_transposition *strip,
                               const uint8_t *buffer) {
  size_t row_bytes = strip->rows * strip->cell_bytes;
  bool is_dense = strip->to_pitch == (ptrdiff_t)row_bytes && self->tiling.buffer_pitch == row_bytes;
  size_t joined = is_dense ? strip->columns : 1;
  return (strip_writer){.to = strip->to,
                        .from = buffer,
                        .runs_left = is_dense ? 1 : strip->columns,
                        .run_bytes = joined * at.rows * strip->cell_bytes,
                        .row_bytes = joined * row_bytes,
                        .has_tile_above = at.top > 0};
}

// Writes whole runs, until they come to `bytes` or none is left.
FY_SPECIALIZED void write_runs(tiled_job *self, size_t bytes) {
  strip_writer *behind = &self->behind;
  for (size_t done = 0; done < bytes && behind->runs_left > 0; done += behind->row_bytes) {
    size_t skew = self->tiling.overlap_rows > 0 ? fy_bytes_to_line(behind->to) : 0;
    size_t end = fy_min(behind->run_bytes + skew, behind->row_bytes);
    size_t start = behind->has_tile_above ? fy_min(skew, end) : 0;
    if (self->streams) {
      self->kernels->stream(behind->to + start, behind->from + start, end - start);
    } else {
      memcpy(behind->to + start, behind->from + start, end - start);
    }
    if (--behind->runs_left > 0) {
      behind->to += self->job->to_pitch;
      behind->from += self->tiling.buffer_pitch;
    }
  }
}

// A kernel reads a quarter of a line at a time from each row of a block. If those rows are more
// than a cache set holds, each line is first copied out whole, so as not to be evicted in between.
static void transpose_band(const fy_kernels *kernels, fy_transposition band) {
  alignas(FY_CACHE_LINE) uint8_t lines[FY_CACHE_LINE][FY_CACHE_LINE];
  if (fy_pitch_clashes(band.from_pitch) && band.cell_bytes < FY_COMMON_VECTOR_BYTES / CACHE_WAYS &&
      band.columns * band.cell_bytes == FY_CACHE_LINE && band.rows <= FY_COUNT_OF(lines)) {
    for (size_t row = 0; row < band.rows; row++) {
      memcpy(lines[row], band.from + (ptrdiff_t)row * band.from_pitch, FY_CACHE_LINE);
    }
    band.from = (const uint8_t *)lines;
    band.from_pitch = FY_CACHE_LINE;
  }
  kernels->transpose(&band);
}

// Fills `buffer`, and meanwhile writes out the strip before.
static void transpose_strip(tiled_job *self, fy_transposition strip, uint8_t *buffer) {
  size_t band_rows = self->tiling.band_rows;
  strip.to = buffer;
  strip.to_pitch = (ptrdiff_t)self->tiling.buffer_pitch;
  for (size_t top = 0, rows; top < strip.rows; top += rows) {
    // The last band takes the remainder, which alone could be too short for a vector.
    rows = strip.rows - top < 2 * band_rows ? strip.rows - top : band_rows;
    size_t bytes = rows * strip.columns * strip.cell_bytes;
    size_t lines = fy_align_up(bytes, FY_CACHE_LINE) / FY_CACHE_LINE;
    prefetch_tile(&self->ahead, lines - lines / 2);
    transpose_band(self->kernels, crop(&strip, (tile){top, 0, rows, strip.columns}, 0));
    prefetch_band(&strip, top + rows, band_rows);
    prefetch_tile(&self->ahead, lines / 2);
    write_runs(self, bytes);
  }
  write_runs(self, SIZE_MAX);
}

// Not inlined, so that only large jobs have the buffers on their stack.
__attribute__((noinline)) static void transpose_in_tiles(const fy_transposition *job,
                                                         fy_tile_shape shape, bool streams) {
  alignas(FY_CACHE_LINE) uint8_t buffers[2][FY_STRIP_BUFFER_BYTES];
  tiled_job self = {.job = job,
                    .kernels = fy_best_kernels(),
                    .streams = streams,
                    .tiling = fy_tiling_plan(job, shape, streams)};
  size_t strips = 0;
  for (tile at = {0, 0, self.tiling.first_rows, self.tiling.first_columns}; at.top < job->rows;
       at = tile_after(&self, at)) {
    self.ahead = prefetcher_for(&self, tile_after(&self, at));
    size_t right = fy_min(at.left + at.columns, job->columns);
    for (tile part = at; part.left < right; part.left += part.columns) {
      part.columns = fy_min(self.tiling.strip_columns, right - part.left);
      fy_transposition strip = crop(job, part, self.tiling.overlap_rows);
      uint8_t *buffer = buffers[strips++ % 2];
      transpose_strip(&self, strip, buffer);
      self.behind = writer_for(&self, part, &strip, buffer);
    }
    prefetch_tile(&self.ahead, SIZE_MAX);
  }
  write_runs(&self, SIZE_MAX);
}

static bool gains_from_tiles(const fy_transposition *job, bool streams) {
  size_t row_bytes = job->rows * job->cell_bytes;
  size_t bytes = row_bytes * job->columns;
  bool has_only_short_runs = row_bytes < FY_CACHE_LINE && job->to_pitch != (ptrdiff_t)row_bytes;
  if (bytes <= SMALL_BYTES || has_only_short_runs) {
    return false;
  }
  bool is_thin = fy_min(job->rows, job->columns) <= FY_MAX_CHANNELS;
  bool clashes = fy_pitch_clashes(job->to_pitch) || fy_pitch_clashes(job->from_pitch);
  return streams || (!is_thin && (clashes || bytes > CACHED_BYTES));
}

void fy_transpose(const fy_transposition *job, fy_tile_shape shape, bool streams) {
  if (gains_from_tiles(job, streams)) {
    transpose_in_tiles(job, shape, streams);
  } else {
    fy_best_kernels()->transpose(job);
  }
}
