// C functions in programs on a real plugin, and many executions in a row.
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "pjrt/programs.h"
#include "pjrt/rig.h"

enum {
  STEPS = 1000
};

// Calls "note" with each step's number, and wants no result from it.
static const char counting[] = PROGRAM(
    "(%steps: tensor<i32>) {\n"
    "  %zero = stablehlo.constant dense<0> : tensor<i32>\n"
    "  %one = stablehlo.constant dense<1> : tensor<i32>\n"
    "  %start = stablehlo.after_all : !stablehlo.token\n"
    "  %end:2 = stablehlo.while(%step = %zero, %order = %start) : tensor<i32>, !stablehlo.token\n"
    "  cond {\n"
    "    %more = stablehlo.compare LT, %step, %steps : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"
    "    stablehlo.return %more : tensor<i1>\n"
    "  } do {\n"
    "    %noted = stablehlo.custom_call @ferry_host_callback(%order, %step)" FERRY_CALL ",\n"
    "      function = \"note\", operands = \"s32[]\", results = \"()\"}}\n"
    "      : (!stablehlo.token, tensor<i32>) -> !stablehlo.token\n"
    "    %next = stablehlo.add %step, %one : tensor<i32>\n"
    "    stablehlo.return %next, %noted : tensor<i32>, !stablehlo.token\n"
    "  }\n"
    "  return }");

static ferry_error *note(void *context, ferry_call *call) {
  int32_t *expected = context;
  if (*(const int32_t *)call->operands[0].data != *expected) {
    return ferry_error_create(FERRY_DATA_LOSS, "a step is out of order");
  }
  ++*expected;
  return NULL;
}

static ferry_function *register_note(int32_t *expected) {
  ferry_function_options options = {
      .struct_size = sizeof options, .name = "note", .callback = note, .context = expected};
  ferry_function *function;
  assert_ok(ferry_function_register(&options, &function));
  return function;
}

static ferry_error *count_to(ferry_pjrt_executable *program, int32_t steps) {
  ferry_view view = {.data = &steps, .type = FERRY_TYPE_S32};
  return rig_run(program, &(ferry_pjrt_argument){.leaves = &view, .leaf_count = 1}, 1, NULL, NULL,
                 0);
}

static void a_callback_with_no_results_runs_once_a_step_in_order(void **state) {
  (void)state;
  int32_t expected = 0;
  ferry_function *function = register_note(&expected);
  ferry_pjrt_executable *program = rig_compile(counting, 0);
  assert_ok(count_to(program, STEPS));
  assert_int_equal(expected, STEPS);

  assert_fails(count_to(program, STEPS), FERRY_DATA_LOSS, "note", "a step is out of order");
  expected = 0;
  assert_ok(count_to(program, 3));
  assert_int_equal(expected, 3);
  ferry_function_unregister(function);
}

// Adds an item of "in" to %total in place, writes the sum to "out" and notes %step.
static const char busy[] = PROGRAM(
    "(%total: !vector {tf.aliasing_output = 0 : i32}, %step: tensor<i32>) -> !vector {\n"
    "  %item = stablehlo.custom_call @ferry_infeed_read()" FERRY_CALL ",\n"
    "    feed = \"in\", shape = \"s32[4]\"}} : () -> !vector\n"
    "  %sum = stablehlo.add %total, %item : !vector\n"
    "  %written = stablehlo.custom_call @ferry_outfeed_write(%sum)" FERRY_CALL ",\n"
    "    feed = \"out\", shape = \"s32[4]\"}} : (!vector) -> !stablehlo.token\n"
    "  %noted = stablehlo.custom_call @ferry_host_callback(%written, %step)" FERRY_CALL ",\n"
    "    function = \"note\", operands = \"s32[]\", results = \"()\"}}\n"
    "    : (!stablehlo.token, tensor<i32>) -> !stablehlo.token\n"
    "  return %sum : !vector }");

typedef struct soak {
  ferry_pjrt_executable *program;
  ferry_infeed *in;
  ferry_outfeed *out;
  ferry_buffer *total;
  int32_t step; // The callback counts it up.
} soak;

static ferry_error *execute(soak *self, ferry_pjrt_argument total, int32_t step) {
  ferry_view view = {.data = &step, .type = FERRY_TYPE_S32};
  ferry_pjrt_argument arguments[] = {total, {.leaves = &view, .leaf_count = 1}};
  rig_put(self->in, VECTOR(1));
  ferry_error *error = rig_run(self->program, arguments, 2, NULL, &self->total, 1);
  int32_t sum[LENGTH];
  view = rig_view(sum);
  assert_ok(ferry_outfeed_get(self->out, &view, 1, NULL, FERRY_FOREVER, NULL));
  assert_int_equal(sum[0], error ? self->step + 1 : self->step);
  return error;
}

// One in ten is followed by an execution that fails.
static void execute_many(soak *self, int count) {
  for (int i = 0; i < count; i++) {
    assert_ok(
        execute(self, (ferry_pjrt_argument){.buffer = self->total, .donate = true}, self->step));
    if (i % 10 == 0) {
      assert_fails(execute(self, (ferry_pjrt_argument){.buffer = self->total}, -1), FERRY_DATA_LOSS,
                   "out of order");
    }
  }
}

static long long heap_bytes(void) {
  struct mallinfo2 heap = mallinfo2();
  return (long long)heap.uordblks + (long long)heap.hblkhd;
}

static long long resident_bytes(void) {
  char sizes[128];
  FILE *file = fopen("/proc/self/statm", "r");
  assert_non_null(fgets(sizes, sizeof sizes, file));
  assert_int_equal(fclose(file), 0);
  return strtoll(strchr(sizes, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

// The smallest block that malloc gives, lost once an execution, would come to 320,000 bytes. The
// bound is for the CPU plugin: NVIDIA's keeps 100 bytes a launch, and frees them every few seconds.
static void memory_does_not_grow_over_ten_thousand_executions(void **state) {
  (void)state;
#ifdef __SANITIZE_ADDRESS__
  skip(); // Its allocator holds freed memory back, and is not the one that mallinfo2 describes.
#endif
  soak self = {rig_compile(busy, 0), rig_infeed(0, "in"), rig_outfeed(0, "out"),
               rig_upload(0, VECTOR(0)), 0};
  ferry_function *function = register_note(&self.step);
  execute_many(&self, 2000);
  long long heap = heap_bytes();
  long long resident = resident_bytes();
  execute_many(&self, 10000);
  heap = heap_bytes() - heap;
  resident = resident_bytes() - resident;
  print_message("heap: %+lld bytes; resident: %+lld bytes\n", heap, resident);
  assert_true(heap < 32 << 10);
  assert_true(resident < 1 << 20);
  rig_assert_vector(self.total, VECTOR(12000));
  ferry_function_unregister(function);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(a_callback_with_no_results_runs_once_a_step_in_order),
      rig_test(memory_does_not_grow_over_ten_thousand_executions),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
