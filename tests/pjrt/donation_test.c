// Who owns an argument on each path, and when a real plugin's program may overwrite it.
#include <stdatomic.h>

#include "pjrt/programs.h"
#include "pjrt/rig.h"

#define ADD_IN_PLACE                                                                               \
  PROGRAM("(%x: !vector {tf.aliasing_output = 0 : i32}, %y: !vector) -> !vector {\n"               \
          "  %sum = stablehlo.add %x, %y : !vector\n"                                              \
          "  return %sum : !vector }")

static void *address_of(const ferry_buffer *buffer) {
  return ferry_buffer_leaves(buffer)->data;
}

static ferry_buffer *add_ones(ferry_pjrt_executable *add, ferry_pjrt_argument argument) {
  ferry_pjrt_argument arguments[] = {argument, FROM_HOST(VECTOR(1, 1, 1, 1))};
  ferry_buffer *sum;
  assert_ok(rig_run(add, arguments, 2, NULL, &sum, 1));
  return sum;
}

static void a_donated_result_is_updated_in_place(void **state) {
  (void)state;
  ferry_pjrt_executable *add = rig_compile(ADD_IN_PLACE, 0);
  ferry_buffer *total = add_ones(add, FROM_HOST(VECTOR(0, 1, 2, 3)));
  void *address = address_of(total);
  for (int step = 0; step < 9; step++) {
    total = add_ones(add, (ferry_pjrt_argument){.buffer = total, .donate = true});
    assert_ptr_equal(address_of(total), address);
  }
  rig_assert_vector(total, VECTOR(10, 11, 12, 13));
}

static void an_aliased_argument_that_is_not_donated_is_kept(void **state) {
  (void)state;
  ferry_pjrt_executable *add = rig_compile(ADD_IN_PLACE, 0);
  ferry_buffer *uploaded = rig_upload(0, VECTOR(0, 1, 2, 3));
  ferry_buffer *first = add_ones(add, (ferry_pjrt_argument){.buffer = uploaded});
  ferry_buffer *second = add_ones(add, (ferry_pjrt_argument){.buffer = first});
  rig_assert_vector(uploaded, VECTOR(0, 1, 2, 3));
  rig_assert_vector(first, VECTOR(1, 2, 3, 4));
  rig_assert_vector(second, VECTOR(2, 3, 4, 5));
}

static void a_donation_spares_other_holders(void **state) {
  (void)state;
  ferry_pjrt_executable *add = rig_compile(ADD_IN_PLACE, 0);
  ferry_buffer *first = add_ones(add, FROM_HOST(VECTOR(0, 1, 2, 3)));
  ferry_pjrt_argument shared = {.buffer = ferry_buffer_retain(first), .donate = true};
  rig_assert_vector(add_ones(add, shared), VECTOR(2, 3, 4, 5));
  rig_assert_vector(first, VECTOR(1, 2, 3, 4));
}

static void one_buffer_may_be_donated_and_passed_again(void **state) {
  (void)state;
  ferry_pjrt_executable *add = rig_compile(ADD_IN_PLACE, 0);
  ferry_buffer *value = add_ones(add, FROM_HOST(VECTOR(0, 1, 2, 3)));
  ferry_pjrt_argument arguments[] = {{.buffer = value, .donate = true}, {.buffer = value}};
  assert_ok(rig_run(add, arguments, 2, NULL, &value, 1));
  rig_assert_vector(value, VECTOR(2, 4, 6, 8));
}

static void a_donation_spares_a_program_that_has_yet_to_run(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed(0, "in");
  ferry_pjrt_executable *add_item = rig_compile(ADD_ITEM, 0);
  ferry_pjrt_argument value = {.buffer = add_ones(rig_compile(ADD, 0), FROM_HOST(VECTOR(0)))};
  ferry_pjrt_execution *executions[2];
  assert_ok(ferry_pjrt_execution_start(add_item, &value, 1, NULL, &executions[0]));
  value.donate = true;
  assert_ok(ferry_pjrt_execution_start(add_item, &value, 1, NULL, &executions[1]));
  rig_put(in, VECTOR(10));
  rig_put(in, VECTOR(20));
  ferry_buffer *results[2];
  assert_ok(rig_finish(executions[1], &results[1], 1));
  assert_ok(rig_finish(executions[0], &results[0], 1));
  rig_assert_vector(results[0], VECTOR(11, 1, 1, 1));
  rig_assert_vector(results[1], VECTOR(21, 1, 1, 1));
}

static _Alignas(64) int32_t borrowed[LENGTH] = {1, 2, 3, 4};
static atomic_int releases;

static void count_release(void *context) {
  (void)context;
  atomic_fetch_add(&releases, 1);
}

static ferry_pjrt_argument donate_borrowed(void) {
  atomic_store(&releases, 0);
  ferry_region region = {.data = borrowed, .size_bytes = sizeof borrowed};
  ferry_wrap_options options = {.struct_size = sizeof options, .release = count_release};
  ferry_pjrt_argument argument = {.donate = true};
  assert_ok(ferry_buffer_wrap(rig.devices[0], rig_shape("s32[4]"), &region, 1, &options,
                              &argument.buffer));
  return argument;
}

static void borrowed_memory_is_held_until_the_end_and_never_written(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed(0, "in");
  ferry_pjrt_argument argument = donate_borrowed();
  ferry_pjrt_execution *execution;
  assert_ok(ferry_pjrt_execution_start(rig_compile(ADD_ITEM, 0), &argument, 1, NULL, &execution));
  assert_int_equal(atomic_load(&releases), 0);
  rig_put(in, VECTOR(10));
  ferry_buffer *sum;
  assert_ok(rig_finish(execution, &sum, 1));
  assert_int_equal(atomic_load(&releases), 1);
  assert_memory_equal(borrowed, VECTOR(1, 2, 3, 4), sizeof borrowed);
  rig_assert_vector(sum, VECTOR(11, 2, 3, 4));
}

static void a_refused_execution_takes_nothing(void **state) {
  (void)state;
  ferry_pjrt_executable *add = rig_compile(ADD_IN_PLACE, 0);
  ferry_pjrt_argument donated[] = {
      donate_borrowed(), {.buffer = add_ones(add, FROM_HOST(VECTOR(0, 1, 2, 3))), .donate = true}};
  ferry_view scalar = {.data = &(int32_t){0}, .type = FERRY_TYPE_S32};
  for (size_t i = 0; i < 2; i++) {
    ferry_pjrt_argument arguments[] = {donated[i], {.leaves = &scalar, .leaf_count = 1}};
    assert_fails(rig_run(add, arguments, 2, NULL, NULL, 0), FERRY_INVALID_ARGUMENT, "argument 1");
    assert_int_equal(atomic_load(&releases), i);
    rig_assert_vector(donated[i].buffer, VECTOR(1, 2, 3, 4));
  }
}

// The teardown shows that the donated result has gone too.
static void a_failed_program_has_taken_its_donations(void **state) {
  (void)state;
  ferry_pjrt_executable *add_item = rig_compile(ADD_ITEM, 0);
  ferry_pjrt_argument argument = donate_borrowed();
  assert_fails(rig_run(add_item, &argument, 1, NULL, NULL, 0), FERRY_NOT_FOUND, "\"in\"");
  assert_int_equal(atomic_load(&releases), 1);
  argument.buffer = add_ones(rig_compile(ADD, 0), FROM_HOST(VECTOR(0)));
  assert_fails(rig_run(add_item, &argument, 1, NULL, NULL, 0), FERRY_NOT_FOUND, "\"in\"");
}

static void a_failed_program_leaves_what_was_only_lent(void **state) {
  (void)state;
  ferry_pjrt_argument lent = {.buffer = add_ones(rig_compile(ADD, 0), FROM_HOST(VECTOR(0)))};
  assert_fails(rig_run(rig_compile(ADD_ITEM, 0), &lent, 1, NULL, NULL, 0), FERRY_NOT_FOUND,
               "\"in\"");
  rig_assert_vector(lent.buffer, VECTOR(1, 1, 1, 1));
}

static void a_held_result_keeps_its_client(void **state) {
  (void)state;
  ferry_pjrt_executable *add;
  assert_ok(rig_try_compile(ADD, 0, &add));
  assert_fails(ferry_pjrt_client_destroy(rig.client), FERRY_FAILED_PRECONDITION, "still held");
  ferry_buffer *sum = add_ones(add, FROM_HOST(VECTOR(0)));
  ferry_pjrt_executable_release(add);
  assert_fails(ferry_pjrt_client_destroy(rig.client), FERRY_FAILED_PRECONDITION, "1 in all");
  rig_assert_vector(sum, VECTOR(1, 1, 1, 1));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(a_donated_result_is_updated_in_place),
      rig_test(an_aliased_argument_that_is_not_donated_is_kept),
      rig_test(a_donation_spares_other_holders),
      rig_test(one_buffer_may_be_donated_and_passed_again),
      rig_test(a_donation_spares_a_program_that_has_yet_to_run),
      rig_test(borrowed_memory_is_held_until_the_end_and_never_written),
      rig_test(a_refused_execution_takes_nothing),
      rig_test(a_failed_program_has_taken_its_donations),
      rig_test(a_failed_program_leaves_what_was_only_lent),
      rig_test(a_held_result_keeps_its_client),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
