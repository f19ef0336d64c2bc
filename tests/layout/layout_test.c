#include <inttypes.h>
#include <sys/mman.h>

#include "base/numbers.h"
#include "base/parallel.h"
#include "layout/guarded.h"
#include "layout/reference.h"

#define LIST(...) ((const int64_t[]){__VA_ARGS__})
#define GIB (INT64_C(1) << 30)

typedef struct example {
  fy_layout_spec spec;
  int64_t dims[FERRY_MAX_RANK];
  int64_t extents[FERRY_MAX_RANK];
  int64_t minor_to_major[FERRY_MAX_RANK];
  int64_t strides[FERRY_MAX_RANK];
} example;

static int64_t draw(uint64_t *seed, int64_t limit) {
  return (int64_t)random_below(seed, (size_t)limit);
}

static void draw_permutation(uint64_t *seed, int32_t rank, int64_t *order) {
  for (int32_t i = 0; i < rank; i++) {
    int64_t other = draw(seed, i + 1);
    order[i] = i;
    order[i] = order[other];
    order[other] = i;
  }
}

// A dense array in a random axis order, here and there sliced, misaligned, reversed or broadcast.
static void draw_strides(uint64_t *seed, example *drawn) {
  int64_t order[FERRY_MAX_RANK];
  draw_permutation(seed, drawn->spec.rank, order);
  int64_t stride = (drawn->spec.element_bits + 7) / 8;
  for (int32_t i = 0; i < drawn->spec.rank; i++) {
    int64_t quirk = draw(seed, 12);
    stride += quirk == 0 ? 1 + draw(seed, 9) : quirk == 1 ? stride : 0;
    drawn->strides[order[i]] = quirk == 2 ? 0 : quirk == 3 || quirk == 4 ? -stride : stride;
    stride *= drawn->dims[order[i]];
  }
}

static void draw_example(uint64_t *seed, int32_t rank, int64_t elements, example *drawn) {
  drawn->spec = (fy_layout_spec){.rank = rank,
                                 .element_bits = 1 << draw(seed, 8),
                                 .msb_first = draw(seed, 2),
                                 .dims = drawn->dims,
                                 .extents = drawn->extents,
                                 .minor_to_major = drawn->minor_to_major,
                                 .host_byte_strides = drawn->strides};
  for (int32_t i = 0; i < rank; i++) {
    int64_t limit = i == rank - 1 ? elements : draw(seed, 2) ? 5 : 300;
    drawn->dims[i] = 1 + draw(seed, limit < elements ? limit : elements);
    drawn->extents[i] = drawn->dims[i] + (draw(seed, 6) == 0 ? 1 + draw(seed, 3) : 0);
    elements /= drawn->dims[i];
  }
  draw_permutation(seed, rank, drawn->minor_to_major);
  draw_strides(seed, drawn);
}

static void check_random_examples(uint64_t count, int32_t max_rank, int64_t elements) {
  for (uint64_t first_seed = 1; first_seed <= count; first_seed++) {
    uint64_t seed = first_seed;
    example drawn;
    random_next(&seed);
    draw_example(&seed, (int32_t)draw(&seed, max_rank + 1), elements, &drawn);
    if (!agrees_with_reference(&drawn.spec, &seed)) {
      fail_msg("seed %" PRIu64 " differs from the reference", first_seed);
    }
  }
}

static void small_random_arrays_match_the_reference(void **state) {
  (void)state;
  check_random_examples(6000, 6, 400);
}

static void larger_random_arrays_match_the_reference(void **state) {
  (void)state;
  check_random_examples(400, 4, 100000);
}

static void the_highest_rank_works(void **state) {
  (void)state;
  for (uint64_t round = 1; round <= 16; round++) {
    uint64_t seed = round;
    example drawn;
    draw_example(&seed, FERRY_MAX_RANK, 1, &drawn);
    for (int32_t i = 0; i < FERRY_MAX_RANK; i++) {
      drawn.dims[i] = i % 7 == 0 ? 2 : 1;
      drawn.extents[i] = drawn.dims[i] + (i % 20 == 0);
    }
    draw_strides(&seed, &drawn);
    assert_true(agrees_with_reference(&drawn.spec, &seed));
  }
}

// Each is large enough for threads, and most for stores that go past the cache.
static void large_arrays_match_the_reference_on_several_threads(void **state) {
  (void)state;
  const fy_layout_spec specs[] = {
      {2, 64, false, LIST(1100, 1001), LIST(1100, 1001), LIST(0, 1), LIST(8008, 8)},
      {3, 64, false, LIST(7, 50176, 3), LIST(7, 50176, 3), LIST(1, 2, 0), LIST(1204224, 24, 8)},
      {2, 128, false, LIST(900, 600), LIST(900, 650), LIST(1, 0), LIST(-10000, 16)},
      {2, 64, false, LIST(2, 600000), LIST(2, 600001), LIST(1, 0), LIST(0, 8)},
      {2, 8, false, LIST(1100, 1024), LIST(1103, 1024), LIST(0, 1), LIST(1024, 1)},
      {2, 4, true, LIST(1101, 1003), LIST(1101, 1003), LIST(0, 1), LIST(1003, 1)},
      {2, 2, false, LIST(33, 4097), LIST(33, 262147), LIST(1, 0), LIST(4099, 1)},
      {2, 4, true, LIST(9, 30011), LIST(9, 1000003), LIST(1, 0), LIST(30013, 1)},
      {2, 1, false, LIST(9, 30011), LIST(9, 1000003), LIST(1, 0), LIST(30013, 1)},
  };
  uint64_t seed = 1;
  fy_parallel_set_threads(3);
  for (size_t i = 0; i < FY_COUNT_OF(specs); i++) {
    if (!agrees_with_reference(&specs[i], &seed)) {
      fail_msg("spec %zu differs from the reference", i);
    }
  }
  fy_parallel_set_threads(0);
}

static void images_are_as_xla_stores_them(void **state) {
  (void)state;
  const uint8_t host[] = {0xf1, 2, 3, 4, 5, 6};
  uint8_t image[6];
  fy_layout layout;
  fy_layout_init(&layout, &(fy_layout_spec){2, 8, false, LIST(2, 3), NULL, LIST(0, 1), NULL});
  fy_layout_gather(&layout, host, 0, 6, image);
  assert_memory_equal(image, "\xf1\x04\x02\x05\x03\x06", 6);

  fy_layout_init(&layout, &(fy_layout_spec){1, 4, false, LIST(5), NULL, LIST(0), NULL});
  fy_layout_gather(&layout, host, 0, 3, image);
  assert_memory_equal(image, "\x21\x43\x05", 3);

  fy_layout_init(&layout, &(fy_layout_spec){1, 4, true, LIST(5), NULL, LIST(0), NULL});
  fy_layout_gather(&layout, host, 0, 3, image);
  assert_memory_equal(image, "\x12\x34\x50", 3);
}

static bool is_memcpy(int32_t bits, const int64_t *dims, const int64_t *extents,
                      const int64_t *minor_to_major, const int64_t *strides) {
  fy_layout layout;
  fy_layout_init(&layout,
                 &(fy_layout_spec){2, bits, false, dims, extents, minor_to_major, strides});
  return layout.is_memcpy;
}

static void plain_copies_are_recognised(void **state) {
  (void)state;
  assert_true(is_memcpy(32, LIST(2, 3), NULL, LIST(1, 0), NULL));
  assert_true(is_memcpy(32, LIST(2, 3), NULL, LIST(0, 1), LIST(4, 8)));
  assert_true(is_memcpy(32, LIST(2, 3), LIST(9, 3), LIST(1, 0), NULL));
  assert_true(is_memcpy(32, LIST(1, 3), NULL, LIST(0, 1), LIST(INT64_MIN, 4)));
  assert_false(is_memcpy(32, LIST(2, 3), NULL, LIST(0, 1), NULL));
  assert_false(is_memcpy(32, LIST(1, 3), LIST(1, 4), LIST(1, 0), NULL));
  assert_false(is_memcpy(32, LIST(2, 3), NULL, LIST(1, 0), LIST(-12, -4)));
  assert_false(is_memcpy(4, LIST(2, 3), NULL, LIST(1, 0), NULL));
}

static void an_empty_array_needs_no_memory(void **state) {
  (void)state;
  fy_layout layout;
  fy_layout_init(&layout, &(fy_layout_spec){3, 32, false, LIST(INT64_MAX, 0, INT64_MAX),
                                            LIST(INT64_MAX, 4, INT64_MAX), LIST(0, 1, 2), NULL});
  assert_int_equal(layout.image_bytes, 0);
  fy_layout_gather(&layout, NULL, 0, 0, NULL);
  fy_layout_scatter(&layout, NULL, 0, 0, NULL);
}

// Only the pages that are touched exist.
static void offsets_pass_4_gib_on_both_sides(void **state) {
  (void)state;
  const int64_t row = 5 * GIB;
  uint8_t *host = mmap(NULL, 2 * (size_t)row, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  assert_ptr_not_equal(host, MAP_FAILED);
  const uint8_t sent[FY_LAYOUT_GRANULE] = "aAbBcCdDeEfFgGhH";
  uint8_t received[FY_LAYOUT_GRANULE];
  for (int32_t bits = 4; bits <= 8; bits += 4) {
    fy_layout layout;
    fy_layout_init(&layout,
                   &(fy_layout_spec){2, bits, false, LIST(2, row), NULL, LIST(0, 1), NULL});
    assert_int_equal(layout.image_bytes, row * bits / 4);
    fy_layout_scatter(&layout, host, layout.image_bytes - sizeof sent, sizeof sent, sent);
    assert_int_equal(host[row - 1], bits == 8 ? 'h' : 'H' % 16);
    assert_int_equal(host[2 * row - 1], bits == 8 ? 'H' : 'H' / 16);
    fy_layout_gather(&layout, host, layout.image_bytes - sizeof sent, sizeof sent, received);
    assert_memory_equal(received, sent, sizeof sent);
  }
  munmap(host, 2 * (size_t)row);
}

static void copies_of_every_size_class_are_exact(void **state) {
  (void)state;
  const size_t sizes[] = {0, 5, 9 * FY_KIB + 3, 600 * FY_KIB, 3 * FY_MIB + 1, 9 * FY_MIB - 7};
  uint64_t seed = 1;
  for (size_t i = 0; i < 2 * FY_COUNT_OF(sizes); i++) {
    size_t bytes = sizes[i / 2];
    guarded from = guarded_create(&seed, bytes);
    guarded to = guarded_create(&seed, bytes);
    memcpy(to.expected, from.actual, bytes);
    fy_parallel_set_threads(1 + i % 2);
    size_t half = i % 2 * bytes / 2;
    fy_copy_bytes(to.actual, from.actual, bytes - half);
    fy_copy_part(to.actual + bytes - half, from.actual + bytes - half, half, 64 * FY_MIB);
    assert_true(guarded_finish(to));
    assert_true(guarded_finish(from));
  }
  fy_parallel_set_threads(0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(small_random_arrays_match_the_reference),
      cmocka_unit_test(larger_random_arrays_match_the_reference),
      cmocka_unit_test(the_highest_rank_works),
      cmocka_unit_test(large_arrays_match_the_reference_on_several_threads),
      cmocka_unit_test(images_are_as_xla_stores_them),
      cmocka_unit_test(plain_copies_are_recognised),
      cmocka_unit_test(an_empty_array_needs_no_memory),
      cmocka_unit_test(offsets_pass_4_gib_on_both_sides),
      cmocka_unit_test(copies_of_every_size_class_are_exact),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
