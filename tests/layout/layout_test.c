#include <inttypes.h>

#include "base/numbers.h"
#include "layout/guarded.h"
#include "layout/reference.h"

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

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(small_random_arrays_match_the_reference),
      cmocka_unit_test(larger_random_arrays_match_the_reference),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
