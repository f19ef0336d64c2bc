// Each vector kernel, and the tiling above them, must do exactly what the portable kernel does.
#include "layout/kernels.h"

#include "layout/guarded.h"
#include "layout/interleave.h"
#include "layout/transpose.h"

typedef void transposer(const fy_transposition *job);

// Runs `check` on the kernels of each instruction set that this processor has.
static void for_each_vector_set(void (*check)(const fy_kernels *kernels)) {
#ifdef __x86_64__
  check(&fy_sse2_kernels);
  if (__builtin_cpu_supports("avx2")) {
    check(&fy_avx2_kernels);
  }
  if (__builtin_cpu_supports("avx512bw")) {
    check(&fy_avx512_kernels);
  }
#elif defined(__AARCH64EL__)
  assert_ptr_equal(fy_best_kernels(), &fy_neon_kernels);
  check(&fy_neon_kernels);
#else
  (void)check;
  skip();
#endif
}

// Dense, slightly padded, or a multiple of a cache line or of many; sometimes negative.
static ptrdiff_t draw_pitch(uint64_t *seed, size_t row_bytes) {
  size_t kind = random_below(seed, 8);
  size_t pitch = kind == 0                                 ? row_bytes + 1 + random_below(seed, 40)
                 : kind == 1                               ? fy_align_up(row_bytes, FY_CACHE_LINE)
                 : kind == 2 && row_bytes >= FY_CACHE_LINE ? fy_align_up(row_bytes, FY_KIB)
                                                           : row_bytes;
  return random_below(seed, 6) == 0 ? -(ptrdiff_t)pitch : (ptrdiff_t)pitch;
}

static size_t first_row_offset(size_t rows, ptrdiff_t pitch) {
  return pitch < 0 ? (rows - 1) * (size_t)-pitch : 0;
}

static void check_transposition(transposer *transpose, size_t rows, size_t columns,
                                size_t cell_bytes, uint64_t *seed) {
  fy_transposition job = {.rows = rows, .columns = columns, .cell_bytes = cell_bytes};
  job.from_pitch = draw_pitch(seed, columns * cell_bytes);
  job.to_pitch = draw_pitch(seed, rows * cell_bytes);
  guarded from = guarded_create(seed, rows * (size_t)labs(job.from_pitch));
  guarded to = guarded_create(seed, columns * (size_t)labs(job.to_pitch));
  job.from = from.actual + first_row_offset(rows, job.from_pitch);
  job.to = to.expected + first_row_offset(columns, job.to_pitch);
  fy_portable_kernels.transpose(&job);
  job.to = to.actual + first_row_offset(columns, job.to_pitch);
  transpose(&job);
  assert_true(guarded_finish(from));
  if (!guarded_finish(to)) {
    fail_msg("%zu x %zu cells of %zu bytes, pitch %td to %td", rows, columns, cell_bytes,
             job.from_pitch, job.to_pitch);
  }
}

static void check_small_transpositions(const fy_kernels *kernels) {
  uint64_t seed = 1;
  for (size_t cell_bytes = 1; cell_bytes <= 16; cell_bytes *= 2) {
    for (size_t few = 1; few <= 32 / cell_bytes + FY_MAX_CHANNELS; few++) {
      for (size_t many = 1; many <= 140 / cell_bytes; many++) {
        check_transposition(kernels->transpose, few, many, cell_bytes, &seed);
        check_transposition(kernels->transpose, many, few, cell_bytes, &seed);
      }
    }
  }
}

static void vector_transposition_matches_portable(void **state) {
  (void)state;
  for_each_vector_set(check_small_transpositions);
}

// The processor picks the shape outside tests. Here each runs on every processor.
static fy_tile_shape tile_shape;

static int with_long_writes(void **state) {
  (void)state;
  tile_shape = FY_TILE_LONG_WRITES;
  return 0;
}

static int with_long_reads(void **state) {
  (void)state;
  tile_shape = FY_TILE_LONG_READS;
  return 0;
}

static void transpose_through_cache(const fy_transposition *job) {
  fy_transpose(job, tile_shape, false);
}

static void transpose_past_cache(const fy_transposition *job) {
  fy_transpose(job, tile_shape, true);
  fy_best_kernels()->fence();
}

static void tiled_transposition_matches_portable(void **state) {
  (void)state;
  uint64_t seed = 1;
  for (size_t round = 0; round < 600; round++) {
    size_t cell_bytes = (size_t)1 << round % 5;
    size_t side = 1 + random_below(&seed, round % 3 == 0 ? 12 : 700);
    size_t other = 1 + (40 * FY_KIB + random_below(&seed, 200 * FY_KIB)) / cell_bytes / side;
    bool is_tall = random_below(&seed, 2);
    check_transposition(round % 4 == 0 ? transpose_through_cache : transpose_past_cache,
                        is_tall ? other : side, is_tall ? side : other, cell_bytes, &seed);
  }
}

// Wide enough for half strips and for tiles that are cut, and tall enough for several of them.
static void transposition_in_many_tiles_matches_portable(void **state) {
  (void)state;
  uint64_t seed = 1;
  for (size_t round = 0; round < 60; round++) {
    size_t cell_bytes = round % 2 == 0 ? 1 : (size_t)1 << round / 2 % 5;
    size_t rows = (500 + random_below(&seed, 1200)) / cell_bytes;
    size_t columns = (1000 + random_below(&seed, 600)) / cell_bytes;
    rows = fy_align_up(rows, (size_t)1 << random_below(&seed, 7));
    check_transposition(round % 5 == 0 ? transpose_through_cache : transpose_past_cache, rows,
                        columns, cell_bytes, &seed);
  }
}

static void check_packing(const fy_kernels *kernels, size_t bytes, fy_packing packing,
                          uint64_t *seed) {
  guarded elements = guarded_create(seed, bytes * 8 / packing.bits);
  guarded packed = guarded_create(seed, bytes);
  fy_portable_kernels.pack(packed.expected, elements.expected, bytes, packing);
  kernels->pack(packed.actual, elements.actual, bytes, packing);
  fy_portable_kernels.unpack(elements.expected, packed.expected, bytes, packing);
  kernels->unpack(elements.actual, packed.actual, bytes, packing);
  assert_true(guarded_finish(packed));
  assert_true(guarded_finish(elements));
}

static void check_every_packing(const fy_kernels *kernels) {
  uint64_t seed = 1;
  for (unsigned bits = 1; bits < 8; bits *= 2) {
    for (size_t bytes = 0; bytes < 130; bytes++) {
      check_packing(kernels, bytes, (fy_packing){bits, false}, &seed);
      check_packing(kernels, bytes, (fy_packing){bits, true}, &seed);
    }
  }
}

static void vector_packing_matches_portable(void **state) {
  (void)state;
  for_each_vector_set(check_every_packing);
}

static void check_streaming(const fy_kernels *kernels) {
  uint64_t seed = 1;
  for (size_t round = 0; round < 3000; round++) {
    size_t bytes = round % 300 + (round % 7 == 0 ? random_below(&seed, 40 * FY_KIB) : 0);
    guarded from = guarded_create(&seed, bytes);
    guarded to = guarded_create(&seed, bytes);
    fy_portable_kernels.stream(to.expected, from.actual, bytes);
    kernels->stream(to.actual, from.actual, bytes);
    kernels->fence();
    assert_true(guarded_finish(to));
    assert_true(guarded_finish(from));
  }
}

static void vector_streaming_matches_portable(void **state) {
  (void)state;
  for_each_vector_set(check_streaming);
}

// Which lengths a batch interleaves depends on the processor, so here all of them are.
static void interleaved_streaming_copies_every_byte(void **state) {
  (void)state;
  uint64_t seed = 1;
  guarded from[3 * FY_STRANDS];
  guarded to[FY_COUNT_OF(from)];
  fy_plain_copy copies[FY_COUNT_OF(from)] = {0};
  for (size_t count = 0; count <= FY_COUNT_OF(from); count++) {
    for (size_t i = 0; i < count; i++) {
      size_t bytes = 1 + random_below(&seed, i % 2 == 0 ? 300 * FY_KIB : FY_KIB);
      from[i] = guarded_create(&seed, bytes);
      to[i] = guarded_create(&seed, bytes);
      memcpy(to[i].expected, from[i].actual, bytes);
      copies[i] = (fy_plain_copy){to[i].actual, from[i].actual, bytes};
    }
    fy_stream_interleaved(copies, count);
    fy_best_kernels()->fence();
    for (size_t i = 0; i < count; i++) {
      assert_true(guarded_finish(to[i]));
      assert_true(guarded_finish(from[i]));
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(vector_transposition_matches_portable),
      cmocka_unit_test_setup(tiled_transposition_matches_portable, with_long_writes),
      cmocka_unit_test_setup(tiled_transposition_matches_portable, with_long_reads),
      cmocka_unit_test_setup(transposition_in_many_tiles_matches_portable, with_long_writes),
      cmocka_unit_test_setup(transposition_in_many_tiles_matches_portable, with_long_reads),
      cmocka_unit_test(vector_packing_matches_portable),
      cmocka_unit_test(vector_streaming_matches_portable),
      cmocka_unit_test(interleaved_streaming_copies_every_byte),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
