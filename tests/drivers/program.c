#include "drivers/program.h"

enum {
  MOST_STREAMS = 32,
  QUEUED_ITEMS = 8,
};

static ferry_stream *borrowed[MOST_STREAMS];
static size_t borrowed_count;
static program the_program;
static ferry_function *function;

static ferry_stream *remember(ferry_stream *stream) {
  assert_true(borrowed_count < MOST_STREAMS);
  return borrowed[borrowed_count++] = stream;
}

ferry_stream *borrow_stream(int device) {
  return remember(rig.standin->stream_create(device));
}

ferry_stream *borrow_green_stream(int device) {
  ferry_stream *stream = rig.standin->green_stream_create(device);
  if (stream == NULL) {
    skip();
  }
  return remember(stream);
}

void destroy_borrowed(ferry_stream *stream) {
  for (size_t i = 0; i < borrowed_count; i++) {
    if (borrowed[i] == stream) {
      borrowed[i] = borrowed[--borrowed_count];
      break;
    }
  }
  rig.standin->stream_destroy(stream);
}

int program_teardown(void **state) {
  rig.standin->reset();
  rig.standin->set_current(STANDIN_NO_CONTEXT);
  for (size_t i = 0; i < borrowed_count; i++) {
    rig.standin->resume(borrowed[i]);
  }
  while (borrowed_count > 0) {
    destroy_borrowed(borrowed[0]);
  }
  ferry_call_site_destroy(the_program.site);
  ferry_function_unregister(function);
  the_program = (program){0};
  function = NULL;
  return rig_teardown(state);
}

static ferry_error *return_operands(void *context, ferry_call *call) {
  (void)context;
  ferry_error *error = NULL;
  for (size_t i = 0; error == NULL && i < call->result_count; i++) {
    error = ferry_call_set_result(call, i, &call->operands[i]);
  }
  return error;
}

static ferry_call_site *create_site(const ferry_shape *shape) {
  ferry_function_options body = {sizeof body, "identity", .callback = return_operands};
  ferry_call_site_options place = {sizeof place, "identity", shape, .result_shape = shape};
  ferry_call_site *site = NULL;
  assert_ok(ferry_function_register(&body, &function));
  assert_ok(ferry_calls_reserve(rig.device, &place));
  assert_ok(ferry_call_site_create(&place, &site));
  return site;
}

const program *program_create(const ferry_shape *shape) {
  program *self = &the_program;
  self->shape = shape;
  self->item = rig_value(shape, NULL, DENSE);
  self->operand = rig_buffer_holding(shape, self->item);
  self->result = rig_buffer(shape);
  self->infeed = rig_infeed((ferry_infeed_options){.shape = shape, .capacity_items = QUEUED_ITEMS});
  self->outfeed = rig_outfeed((ferry_outfeed_options){.capacity_items = QUEUED_ITEMS});
  assert_ok(ferry_outfeed_reserve(self->outfeed, shape));
  self->site = create_site(shape);
  return self;
}

void program_put(const program *self) {
  assert_ok(put_value(self->infeed, self->shape, self->item));
}

void program_take(const program *self) {
  ferry_message *message = take_one(self->outfeed);
  bool matches = value_matches(self->item, ferry_message_leaves(message));
  ferry_message_release(message);
  assert_true(matches);
}

void program_read(const program *self, ferry_stream *stream) {
  assert_ok(ferry_infeed_read(self->infeed, stream, self->shape, ferry_buffer_leaves(self->result),
                              self->item->count, FERRY_FOREVER, NULL));
}

void program_write(const program *self, ferry_stream *stream) {
  assert_ok(ferry_outfeed_write(self->outfeed, stream, self->shape,
                                ferry_buffer_leaves(self->operand), self->item->count, 0,
                                FERRY_FOREVER, NULL));
}

void program_call(const program *self, ferry_stream *stream) {
  assert_ok(ferry_call_site_run(self->site, rig.device, stream, ferry_buffer_leaves(self->operand),
                                self->item->count, ferry_buffer_leaves(self->result),
                                self->item->count));
}

void program_check_result(const program *self, ferry_stream *stream) {
  value *found = rig_blank(self->shape, NULL, DENSE);
  assert_ok(ferry_buffer_download(self->result, stream, found->views, found->count, NULL));
  assert_true(value_matches(self->item, found->views));
  const ferry_region *leaves = ferry_buffer_leaves(self->result);
  for (size_t i = 0; i < found->count; i++) {
    rig.standin->poke(leaves[i].data, rig_memory(leaves[i].size_bytes), leaves[i].size_bytes);
  }
}

static void finish(ferry_event *event) {
  ferry_error *error = ferry_event_wait(event, FERRY_FOREVER, NULL);
  ferry_event_release(event);
  assert_ok(error);
}

void program_run(const program *self, ferry_stream *stream) {
  program_put(self);
  program_read(self, stream);
  program_check_result(self, stream);

  program_write(self, stream);
  program_take(self);

  program_call(self, stream);
  program_check_result(self, stream);

  const value *item = self->item;
  assert_ok(ferry_buffer_upload(self->result, stream, item->views, item->count));
  program_check_result(self, stream);

  ferry_event *event = NULL;
  value *found = rig_blank(self->shape, NULL, DENSE);
  assert_ok(ferry_buffer_upload_async(self->result, stream, item->views, item->count, NULL, NULL,
                                      &event));
  finish(event);
  assert_ok(ferry_buffer_download_async(self->result, stream, found->views, found->count, NULL,
                                        NULL, NULL, &event));
  finish(event);
  assert_true(value_matches(item, found->views));
  program_check_result(self, stream);
}

uint64_t sum_over_ferrys_threads(size_t offset) {
  static standin_tally tallies[STANDIN_TALLIES];
  size_t count = rig.standin->read_tallies(tallies, STANDIN_TALLIES);
  uint64_t sum = 0;
  for (size_t i = 0; i < count; i++) {
    uint64_t part;
    memcpy(&part, (const char *)&tallies[i].counters + offset, sizeof part);
    sum += strncmp(tallies[i].thread_name, "ferry-", strlen("ferry-")) == 0 ? part : 0;
  }
  return sum;
}
