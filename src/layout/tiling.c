#include "layout/tiling.h"

#include "base/numbers.h"

enum {
  LONG_SIDE_BYTES = 512,
  SHORT_SIDE_BYTES = 256,
  THIN_TILE_BYTES = 8 * 1024,  // A matrix with few rows or columns has its tiles stretched to this.
  MAX_UNCUT_BYTES = 64 * 1024, // Up to this size a tile takes whole rows, which read in sequence.
  SHORT_STRIP_BYTES = 2048,    // A matrix with few rows has its strips stretched to this.
  BAND_BYTES = 1024,
  MIN_HALVED_COLUMNS = 1024, // Makes a last strip that is too narrow for vectors negligible.
};

_Static_assert((LONG_SIDE_BYTES + FY_CACHE_LINE) * (FY_CACHE_LINE / 2) <= FY_STRIP_BUFFER_BYTES &&
                   (LONG_SIDE_BYTES / 2 + FY_CACHE_LINE) * FY_CACHE_LINE <= FY_STRIP_BUFFER_BYTES &&
                   2 * THIN_TILE_BYTES <= FY_STRIP_BUFFER_BYTES,
               "a strip must fit in its buffer");

typedef struct tile_sides {
  size_t run_bytes;   // What a tile writes to each row of the destination.
  size_t width_bytes; // What it reads from each row of the source.
} tile_sides;

// The largest power of two, up to a line, modulo which all rows start at the same address.
static size_t row_alignment(ptrdiff_t pitch) {
  return (size_t)1 << __builtin_ctzl((size_t)pitch | FY_CACHE_LINE);
}

static void align_writes(fy_tiling *tiling, const fy_transposition *job, bool streams) {
  size_t cell = job->cell_bytes;
  size_t alignment = row_alignment(job->to_pitch);
  size_t lead_bytes = fy_bytes_to_line(job->to) % alignment;
  if (alignment == FY_CACHE_LINE && lead_bytes % cell == 0) {
    tiling->first_rows += lead_bytes / cell;
  } else if (streams) {
    size_t max_skew_bytes = FY_CACHE_LINE - alignment + lead_bytes;
    tiling->overlap_rows = fy_align_up(max_skew_bytes, cell) / cell;
  }
}

static void align_reads(fy_tiling *tiling, const fy_transposition *job) {
  size_t lead_bytes = fy_bytes_to_line(job->from);
  if (row_alignment(job->from_pitch) == FY_CACHE_LINE && lead_bytes > 0 &&
      lead_bytes % job->cell_bytes == 0 && job->columns > tiling->columns) {
    tiling->first_columns = lead_bytes / job->cell_bytes;
  }
}

// Each tile takes all the rows, and its runs lie back to back in the buffer.
static fy_tiling plan_short(const fy_transposition *job, tile_sides sides) {
  size_t run_bytes = job->rows * job->cell_bytes;
  size_t line_columns = FY_CACHE_LINE / job->cell_bytes;
  size_t strip_columns = line_columns * fy_max(SHORT_STRIP_BYTES / (line_columns * run_bytes), 1);
  size_t columns = fy_max(THIN_TILE_BYTES / run_bytes, sides.width_bytes / job->cell_bytes);
  return (fy_tiling){.rows = job->rows,
                     .columns = columns - columns % strip_columns,
                     .strip_columns = strip_columns,
                     .buffer_pitch = run_bytes};
}

static fy_tiling plan_tall(const fy_transposition *job, tile_sides sides, size_t rows) {
  size_t cell = job->cell_bytes;
  size_t strip_columns = FY_CACHE_LINE / cell;
  if (job->columns < strip_columns) {
    rows = fy_max(rows, fy_align_up(THIN_TILE_BYTES / job->columns, FY_CACHE_LINE) / cell);
  } else if (rows * cell < sides.run_bytes && job->rows >= 2 * rows &&
             job->columns >= MIN_HALVED_COLUMNS && !fy_pitch_clashes(job->from_pitch)) {
    // One-byte cells get runs of the full length only in strips of half a line.
    rows *= 2;
    strip_columns /= 2;
  }
  size_t row_bytes = job->columns * cell;
  bool is_uncut = job->from_pitch == (ptrdiff_t)row_bytes && rows * row_bytes <= MAX_UNCUT_BYTES;
  return (fy_tiling){.rows = rows,
                     .columns = is_uncut ? job->columns : sides.width_bytes / cell,
                     .strip_columns = strip_columns,
                     .buffer_pitch = rows * cell + FY_CACHE_LINE};
}

// A band is a whole number of vectors high. In a strip that is less than a line wide it is a whole
// number of pairs, which is what the kernels for few channels take at once.
static size_t band_rows(const fy_transposition *job, size_t strip_columns) {
  size_t columns = fy_min(job->columns, strip_columns);
  size_t unit = columns * job->cell_bytes < FY_CACHE_LINE ? 2 * FY_COMMON_VECTOR_BYTES
                                                          : FY_COMMON_VECTOR_BYTES;
  return fy_align_up(fy_max(BAND_BYTES / columns, 1), unit) / job->cell_bytes;
}

fy_tiling fy_tiling_plan(const fy_transposition *job, fy_tile_shape shape, bool streams) {
  tile_sides sides = shape == FY_TILE_LONG_WRITES ? (tile_sides){LONG_SIDE_BYTES, SHORT_SIDE_BYTES}
                                                  : (tile_sides){SHORT_SIDE_BYTES, LONG_SIDE_BYTES};
  // One-byte cells get no more rows than two-byte ones: with a pitch of a page, the second-level
  // cache would not hold them.
  size_t rows = sides.run_bytes / fy_max(job->cell_bytes, 2);
  bool is_short = job->rows <= rows;
  fy_tiling tiling = is_short ? plan_short(job, sides) : plan_tall(job, sides, rows);
  tiling.band_rows = band_rows(job, tiling.strip_columns);
  tiling.first_rows = tiling.rows;
  tiling.first_columns = tiling.columns;
  if (!is_short) {
    align_writes(&tiling, job, streams);
    align_reads(&tiling, job);
  }
  return tiling;
}
