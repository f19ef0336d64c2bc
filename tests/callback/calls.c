#include "callback/calls.h"

enum {
  MOST = 16
};

static ferry_function *functions[MOST];
static size_t function_count;
static ferry_call_site *sites[MOST];
static size_t site_count;

void calls_clear(void) {
  while (function_count > 0) {
    ferry_function_unregister(functions[--function_count]);
  }
  while (site_count > 0) {
    ferry_call_site_destroy(sites[--site_count]);
  }
}

int calls_teardown(void **state) {
  calls_clear();
  return rig_teardown(state);
}

void add_function(ferry_function_options options) {
  options.struct_size = sizeof options;
  assert_true(function_count < MOST);
  assert_ok(ferry_function_register(&options, &functions[function_count]));
  function_count++;
}

void add_callback(const char *name, ferry_function_fn *callback, void *context) {
  add_function((ferry_function_options){.name = name, .callback = callback, .context = context});
}

void add_kernel(const char *name, ferry_function_fn *kernel, void *context) {
  add_function((ferry_function_options){.name = name, .kernel = kernel, .context = context});
}

program program_of(ferry_buffer *operands, ferry_buffer *results, ferry_call_site_options options) {
  options.struct_size = sizeof options;
  options.function = options.function ? options.function : "f";
  options.operand_shape = operands ? ferry_buffer_shape(operands) : NULL;
  options.result_shape = results ? ferry_buffer_shape(results) : NULL;
  assert_true(site_count < MOST);
  assert_ok(ferry_calls_reserve(rig.device, &options));
  assert_ok(ferry_call_site_create(&options, &sites[site_count]));
  return (program){sites[site_count++], operands, results};
}

program program_for(ferry_call_kind kind, ferry_buffer *operands, ferry_buffer *results) {
  return program_of(operands, results, (ferry_call_site_options){.kind = kind});
}

static size_t leaf_count(ferry_buffer *buffer) {
  return buffer ? ferry_shape_leaf_count(ferry_buffer_shape(buffer)) : 0;
}

static const ferry_region *leaves(ferry_buffer *buffer) {
  return buffer ? ferry_buffer_leaves(buffer) : NULL;
}

ferry_error *run_on(const program *self, ferry_stream *stream) {
  return ferry_call_site_run(self->site, rig.device, stream, leaves(self->operands),
                             leaf_count(self->operands), leaves(self->results),
                             leaf_count(self->results));
}

ferry_error *run(const program *self) {
  return run_on(self, rig.stream);
}

ferry_buffer *compacted(const char *shape_text) {
  return rig_buffer(rig_shape(shape_text));
}

ferry_buffer *padded(const char *shape_text) {
  return rig_padded_buffer(rig_shape(shape_text));
}

void *data_of(ferry_buffer *buffer) {
  return leaves(buffer)->data;
}

void *sizes_of(ferry_buffer *buffer) {
  const ferry_region *region = leaves(buffer);
  size_t bytes = 4 * (size_t)ferry_shape_rank(ferry_shape_leaf(ferry_buffer_shape(buffer), 0));
  return region->padded_sizes ? region->padded_sizes
                              : (char *)region->data + region->size_bytes - bytes;
}

void poke(ferry_buffer *buffer, const void *bytes, size_t count) {
  rig_poke(data_of(buffer), bytes, count);
}

void assert_bytes(const void *device, const void *expected, size_t count) {
  void *actual = rig_memory(count);
  rig_peek(actual, device, count);
  assert_memory_equal(actual, expected, count);
}

void enter_steady_state(void) {
  if (rig.standin != NULL) {
    standin_settings settings = rig.standin->settings();
    settings.forbid_allocation = true;
    settings.forbid_pageable = true;
    rig.standin->configure(&settings);
  }
  rig_count_from_here();
}

ferry_error *echo(void *context, ferry_call *call) {
  (void)context;
  ferry_error *error = NULL;
  for (size_t i = 0; error == NULL && i < call->result_count; i++) {
    error = ferry_call_set_result(call, i, &call->operands[i]);
  }
  return error;
}

ferry_error *fail_call(void *context, ferry_call *call) {
  (void)context;
  (void)call;
  return ferry_error_create(FERRY_DATA_LOSS, "broken");
}

ferry_error *count_call(void *count, ferry_call *call) {
  (void)call;
  count_release(count);
  return NULL;
}

void count_release(void *count) {
  ++*(size_t *)count;
}
