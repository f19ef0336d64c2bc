// Device calls.
#include "callback/calls.h"

static ferry_error *check_views(void *context, ferry_call *call) {
  const program *self = context;
  const ferry_region *operands = ferry_buffer_leaves(self->operands);
  assert_ptr_equal(call->stream, rig.stream);
  assert_ptr_equal(call->operand_regions, operands);
  assert_ptr_equal(call->result_regions, ferry_buffer_leaves(self->results));
  assert_ptr_equal(call->results[0].data, data_of(self->results));
  assert_int_equal(call->operand_count, 3);
  for (size_t i = 0; i < call->operand_count; i++) {
    assert_ptr_equal(call->operands[i].data, operands[i].data);
  }
  assert_int_equal(call->operands[0].type, FERRY_TYPE_F32);
  assert_memory_equal(call->operands[0].dims, ((int64_t[]){2, 3}), 16);
  assert_memory_equal(call->operands[0].byte_strides, ((int64_t[]){4, 8}), 16);
  assert_null(call->operands[1].byte_strides);
  assert_int_equal(call->operands[2].type, FERRY_TYPE_TOKEN);
  return NULL;
}

static void a_kernel_works_on_the_programs_own_memory_and_stream(void **state) {
  (void)state;
  program self =
      program_for(FERRY_CALL_DEVICE, compacted("(f32[2,3]{0,1}, s4[2,3]{0,1:E(4)}, token[])"),
                  compacted("u8[9]"));
  add_kernel("f", check_views, &self);
  rig_stall();
  enter_steady_state();
  assert_ok(run(&self));
  assert_counted(host_waits, 0);
  assert_counted(copies, 0);
  assert_counted(event_records, 0);
}

static ferry_error *check_constants(void *context, ferry_call *call) {
  const ferry_constant *constants = call->constants;
  assert_int_equal(call->constant_count, 4);
  assert_string_equal(constants[0].name, "mode");
  assert_string_equal(constants[0].data, "fast");
  assert_true(*(const double *)constants[1].data == 0.5);
  assert_int_equal(constants[2].kind, FERRY_CONSTANT_ARRAY);
  assert_int_equal(constants[2].count, 3);
  assert_memory_equal(constants[2].data, ((int16_t[]){1, 2, 3}), 6);
  assert_int_equal(constants[3].count, 0);
  return count_call(context, call);
}

static void constants_are_copied(void **state) {
  (void)state;
  char name[] = "mode";
  char text[] = "faster";
  int16_t axes[] = {1, 2, 3};
  ferry_constant constants[] = {
      {name, text, 4, FERRY_TYPE_U8, FERRY_CONSTANT_STRING},
      {"scale", &(double){0.5}, 1, FERRY_TYPE_F64, FERRY_CONSTANT_SCALAR},
      {"axes", axes, 3, FERRY_TYPE_S16, FERRY_CONSTANT_ARRAY},
      {"none", NULL, 0, FERRY_TYPE_S64, FERRY_CONSTANT_ARRAY},
  };
  program self = program_of(NULL, NULL,
                            (ferry_call_site_options){.kind = FERRY_CALL_DEVICE,
                                                      .constants = constants,
                                                      .constant_count = COUNT_OF(constants)});
  name[0] = text[0] = '?';
  axes[0] = 0;
  size_t calls = 0;
  add_kernel("f", check_constants, &calls);
  assert_ok(run(&self));
  assert_int_equal(calls, 1);
}

static ferry_error *report_sizes(void *dims, ferry_call *call) {
  return ferry_call_resize_result(call, 0, dims);
}

// The stream is stalled, so each call's sizes must stay in their own block until it resumes.
static void live_sizes_are_stored_on_the_stream_with_no_wait(void **state) {
  (void)state;
  int64_t dims[2];
  add_kernel("f", report_sizes, dims);
  program programs[4];
  for (size_t i = 0; i < COUNT_OF(programs); i++) {
    programs[i] = program_for(FERRY_CALL_DEVICE, NULL, (i % 2 ? padded : compacted)("u8[2,<=5]"));
    poke(programs[i].results, "0123456789", 10);
  }
  rig_stall();
  enter_steady_state();
  for (size_t i = 0; i < COUNT_OF(programs); i++) {
    dims[0] = 2;
    dims[1] = (int64_t)i;
    assert_ok(run(&programs[i]));
  }
  assert_counted_on_this_thread(host_waits, 0);
  rig_resume();
  for (size_t i = 0; i < COUNT_OF(programs); i++) {
    assert_bytes(sizes_of(programs[i].results), (int32_t[]){2, (int32_t)i}, 8);
    assert_bytes(data_of(programs[i].results), "0123456789", 10);
  }
}

static void sizes_are_checked_and_default_to_the_bounds(void **state) {
  (void)state;
  program self = program_for(FERRY_CALL_DEVICE, NULL, compacted("u8[2,<=5]"));
  add_kernel("f", report_sizes, (int64_t[]){2, 6});
  assert_fails(run(&self), FERRY_INVALID_ARGUMENT, "\"f\"", "result 0", "is 6", "above its bound");
  add_kernel("f", report_sizes, (int64_t[]){1, 5});
  assert_fails(run(&self), FERRY_INVALID_ARGUMENT, "static");
  add_kernel("f", report_sizes, (int64_t[]){2, -1});
  assert_fails(run(&self), FERRY_INVALID_ARGUMENT, "negative");
  add_kernel("f", report_sizes, (int64_t[]){2, 1});
  assert_ok(run_on(&self, NULL));
  assert_bytes(sizes_of(self.results), (int32_t[]){2, 1}, 8);
  add_kernel("f", count_call, &(size_t){0});
  assert_ok(run(&self));
  assert_bytes(sizes_of(self.results), (int32_t[]){2, 5}, 8);
}

// Copies the live columns of a u8 matrix but the first, as a kernel on the device would.
typedef struct column_copy {
  int64_t rows;
  int64_t columns;
  int64_t operand_stride;
  int64_t result_stride;
  const void *operand;
  void *result;
} column_copy;

static void copy_columns(void *context, const void *operand, void *result) {
  const column_copy *self = context;
  for (int64_t row = 0; row < self->rows; row++) {
    memcpy((char *)result + row * self->result_stride,
           (const char *)operand + row * self->operand_stride + 1, (size_t)self->columns);
  }
}

static void copy_columns_on_the_host(void *context) {
  column_copy *self = context;
  copy_columns(self, self->operand, self->result);
}

static int64_t row_stride(const ferry_view *view) {
  return view->byte_strides ? view->byte_strides[0] : view->dims[1];
}

static ferry_error *drop_first_column(void *context, ferry_call *call) {
  const ferry_view *operand = &call->operands[0];
  const ferry_view *result = &call->results[0];
  assert_ok(ferry_call_resize_result(call, 0, (int64_t[]){operand->dims[0], operand->dims[1] - 1}));
  column_copy *work = context;
  *work = (column_copy){result->dims[0],    result->dims[1], row_stride(operand),
                        row_stride(result), operand->data,   result->data};
  if (rig.standin == NULL) {
    return ferry_stream_launch(call->device, call->stream, copy_columns_on_the_host, work);
  }
  rig.standin->launch(call->stream,
                      &(standin_kernel){copy_columns, work, operand->data, 10, result->data, 10});
  return NULL;
}

static void a_dynamic_inner_axis_works_in_both_forms(void **state) {
  (void)state;
  if (rig.platform != FERRY_PLATFORM_HOST) {
    rig_need_standin();
  }
  add_kernel("f", drop_first_column, rig_memory(sizeof(column_copy)));
  for (int forms = 0; forms < 4; forms++) {
    program self = program_for(FERRY_CALL_DEVICE, (forms & 1 ? padded : compacted)("u8[2,<=5]"),
                               (forms & 2 ? padded : compacted)("u8[2,<=5]"));
    poke(self.results, "..........", 10);
    ferry_view view = {"abcdef", FERRY_TYPE_U8, 2, (int64_t[]){2, 3}, NULL};
    assert_ok(ferry_buffer_upload_async(self.operands, rig.stream, &view, 1, NULL, NULL, NULL));
    rig_count_from_here();
    assert_ok(run(&self));
    assert_counted_on_this_thread(host_waits, 1);
    assert_counted_on_this_thread(copies, 2);
    assert_bytes(data_of(self.results), forms & 2 ? "bc...ef..." : "bcef......", 10);
    assert_bytes(sizes_of(self.results), (int32_t[]){2, 2}, 8);
  }
}

typedef struct scratch_use {
  ferry_scratch_kind kind;
  size_t bytes;
  bool fails;
  void *data;
} scratch_use;

static ferry_error *use_scratch(void *context, ferry_call *call) {
  scratch_use *use = context;
  ferry_error *error = ferry_call_allocate_scratch(call, use->kind, use->bytes, &use->data);
  return error == NULL && use->fails ? fail_call(NULL, call) : error;
}

static void scratch_lasts_until_the_stream_passes_it(void **state) {
  (void)state;
  scratch_use use = {.bytes = 1000};
  add_kernel("f", use_scratch, &use);
  program self = program_of(NULL, NULL,
                            (ferry_call_site_options){.kind = FERRY_CALL_DEVICE,
                                                      .pinned_scratch_bytes = 1000,
                                                      .device_scratch_bytes = 1000});
  rig_stall();
  enter_steady_state();
  void *given[8];
  for (size_t i = 0; i < COUNT_OF(given); i++) {
    use.kind = i % 2 ? FERRY_SCRATCH_PINNED : FERRY_SCRATCH_DEVICE;
    use.fails = i < 2;
    ferry_error *error = run(&self);
    assert_int_equal(ferry_error_code(error), use.fails ? FERRY_DATA_LOSS : FERRY_OK);
    ferry_error_destroy(error);
    given[i] = use.data;
    assert_int_equal((uintptr_t)use.data % 64, 0);
    for (size_t j = 0; j < i; j++) {
      assert_ptr_not_equal(given[i], given[j]);
    }
  }
  assert_counted_on_this_thread(host_waits, 0);
  rig_resume();

  // Far more than the room holds at once.
  for (int step = 0; step < 3000; step++) {
    use.kind = step < 1500 ? FERRY_SCRATCH_PINNED : FERRY_SCRATCH_DEVICE;
    assert_ok(run(&self));
  }
  assert_int_equal(rig_pinned_stats().fallbacks, 0);
}

static ferry_error *lend(void *context, int32_t ordinal, size_t bytes, int64_t memory_space,
                         void **out_data) {
  (void)ordinal;
  (void)memory_space;
  *(size_t *)context += bytes < MIB ? bytes : 0;
  *out_data = bytes < MIB ? context : NULL;
  return bytes > MIB ? ferry_error_create(FERRY_RESOURCE_EXHAUSTED, "too much") : NULL;
}

static void take_back(void *context, int32_t ordinal, void *data, size_t bytes) {
  (void)ordinal;
  assert_ptr_equal(data, context);
  *(size_t *)context -= bytes;
}

static void device_scratch_comes_from_the_sites_allocator(void **state) {
  (void)state;
  size_t lent_bytes = 0;
  ferry_allocator allocator = {sizeof allocator, &lent_bytes, lend, take_back};
  scratch_use use = {.bytes = 1000, .fails = true};
  add_kernel("f", use_scratch, &use);
  program self = program_of(
      NULL, NULL,
      (ferry_call_site_options){.kind = FERRY_CALL_DEVICE, .scratch_allocator = &allocator});
  assert_fails(run(&self), FERRY_DATA_LOSS, "broken");
  assert_ptr_equal(use.data, &lent_bytes);
  use.bytes = MIB;
  assert_fails(run(&self), FERRY_RESOURCE_EXHAUSTED, "device scratch", "gave null");
  use.bytes = GIB;
  assert_fails(run(&self), FERRY_RESOURCE_EXHAUSTED, "\"f\"", "too much");
  assert_int_equal(lent_bytes, 0);
}

static void misuse_inside_a_function_is_an_error(void **state) {
  (void)state;
  scratch_use use = {.data = &use};
  program device = program_for(FERRY_CALL_DEVICE, compacted("u8[1]"), compacted("u8[1]"));
  add_kernel("f", use_scratch, &use);
  assert_ok(run(&device));
  assert_null(use.data);
  use.bytes = SIZE_MAX;
  for (use.kind = FERRY_SCRATCH_DEVICE; use.kind <= FERRY_SCRATCH_PINNED; use.kind++) {
    assert_fails(run(&device), FERRY_RESOURCE_EXHAUSTED, "scratch");
  }
  assert_fails(run(&device), FERRY_INVALID_ARGUMENT, "kind of scratch is 2");
  add_kernel("f", echo, NULL);
  assert_fails(run(&device), FERRY_FAILED_PRECONDITION, "is for host callbacks");
  program host = program_for(FERRY_CALL_HOST, NULL, NULL);
  add_callback("f", use_scratch, &use);
  assert_fails(run(&host), FERRY_FAILED_PRECONDITION, "only for a kernel");
}

DEFINE_GROUP(kernels, CALL_TEST(a_kernel_works_on_the_programs_own_memory_and_stream),
             CALL_TEST(constants_are_copied),
             CALL_TEST(live_sizes_are_stored_on_the_stream_with_no_wait),
             CALL_TEST(sizes_are_checked_and_default_to_the_bounds),
             CALL_TEST(a_dynamic_inner_axis_works_in_both_forms),
             CALL_TEST(scratch_lasts_until_the_stream_passes_it),
             CALL_TEST(device_scratch_comes_from_the_sites_allocator),
             CALL_TEST(misuse_inside_a_function_is_an_error));
