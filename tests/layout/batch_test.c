#include "layout/batch.h"

#include "base/parallel.h"
#include "layout/guarded.h"

enum {
  MAX_MEMBERS = 3 * FY_BATCH_MEMBERS
};

// A stretch of a matrix, which is moved both by the batch and alone.
typedef struct member {
  int64_t dims[2];
  guarded host;
  guarded stretch;
} member;

static void add_member(fy_batch *batch, member *self, uint64_t *seed, size_t most_side) {
  static const int64_t orders[][2] = {{1, 0}, {0, 1}};
  static const int32_t widths[] = {2, 4, 8, 32};
  self->dims[0] = (int64_t)(1 + random_below(seed, most_side));
  self->dims[1] = (int64_t)(1 + random_below(seed, most_side));
  fy_layout_spec spec = {.rank = 2,
                         .element_bits = widths[random_below(seed, FY_COUNT_OF(widths))],
                         .dims = self->dims,
                         .minor_to_major = orders[random_below(seed, 2)]};
  fy_layout layout;
  fy_layout_init(&layout, &spec);
  size_t offset = random_below(seed, layout.image_bytes / 4 + 1) / FY_LAYOUT_GRANULE;
  offset *= FY_LAYOUT_GRANULE;
  size_t bytes = layout.image_bytes - offset;
  self->host = guarded_create(seed, layout.whole_bytes);
  self->stretch = guarded_create(seed, bytes);
  if (random_below(seed, 2)) {
    fy_layout_gather(&layout, self->host.expected, offset, bytes, self->stretch.expected);
    fy_batch_gather(batch, &spec, self->host.actual, offset, bytes, self->stretch.actual);
  } else {
    fy_layout_scatter(&layout, self->host.expected, offset, bytes, self->stretch.expected);
    fy_batch_scatter(batch, &spec, self->host.actual, offset, bytes, self->stretch.actual);
  }
}

static void a_batch_does_what_its_members_do_alone(void **state) {
  (void)state;
  static member members[MAX_MEMBERS];
  uint64_t seed = 1;
  for (size_t round = 0; round < 24; round++) {
    fy_parallel_set_threads(1 + round % 8);
    size_t count = 1 + random_below(&seed, round % 3 == 0 ? MAX_MEMBERS : 12);
    fy_batch batch;
    fy_batch_begin(&batch, round == 0 ? 0 : SIZE_MAX);
    batch.whole_bytes = random_below(&seed, 3) * 4 * FY_MIB;
    for (size_t i = 0; i < count; i++) {
      bool is_large = random_below(&seed, count) < 5;
      add_member(&batch, &members[i], &seed, is_large ? 1200 : 100);
    }
    fy_batch_finish(&batch);
    for (size_t i = 0; i < count; i++) {
      assert_true(guarded_finish(members[i].host));
      assert_true(guarded_finish(members[i].stretch));
    }
  }
}

static void short_copies_of_a_large_whole_are_exact(void **state) {
  (void)state;
  guarded from[40];
  guarded to[FY_COUNT_OF(from)];
  uint64_t seed = 1;
  for (size_t count = 1; count <= FY_COUNT_OF(from); count += 1 + count / 4) {
    fy_parallel_set_threads(1 + count % 2);
    fy_batch batch;
    fy_batch_begin(&batch, SIZE_MAX);
    batch.whole_bytes = 64 * FY_MIB;
    for (size_t i = 0; i < count; i++) {
      size_t bytes = 16 * FY_KIB + random_below(&seed, 2) * random_below(&seed, 100 * FY_KIB);
      from[i] = guarded_create(&seed, bytes);
      to[i] = guarded_create(&seed, bytes);
      memcpy(to[i].expected, from[i].actual, bytes);
      fy_batch_copy(&batch, to[i].actual, from[i].actual, bytes);
    }
    fy_batch_finish(&batch);
    for (size_t i = 0; i < count; i++) {
      assert_true(guarded_finish(from[i]));
      assert_true(guarded_finish(to[i]));
    }
  }
}

// Some distances within a page take another route than memcpy.
static void copies_are_exact_at_any_distance(void **state) {
  (void)state;
  const size_t page = 4 * FY_KIB;
  uint64_t seed = 1;
  for (size_t distance = 0; distance <= FY_SLOW_COPY_DISTANCE; distance++) {
    size_t bytes = FY_COPY_STEP_BYTES + random_below(&seed, 2 * page);
    guarded memory = guarded_create(&seed, 8 * page);
    memcpy(memory.expected + 4 * page + distance, memory.expected, bytes);
    fy_copy_cached(memory.actual + 4 * page + distance, memory.actual, bytes);
    assert_true(guarded_finish(memory));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_batch_does_what_its_members_do_alone),
      cmocka_unit_test(short_copies_of_a_large_whole_are_exact),
      cmocka_unit_test(copies_are_exact_at_any_distance),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
