#include "calls.h"

#include <stdlib.h>
#include <string.h>

#include "counts.h"
#include "peers/xla_gpu.h"

typedef struct call {
  cargo *operands;
  cargo *results;
  xla_gpu *peer;
  ferry_call_site *site;
  ferry_channels *channels;
  places lent;     // Where the function last found its operands and its results.
  size_t received; // Results, in this round.
} call;

// From the first leaf to the end of the last.
static struct place span_of(const call *self, const ferry_view *views) {
  uintptr_t last = (uintptr_t)views[self->operands->leaves - 1].data;
  return (struct place){views->data, last - (uintptr_t)views->data + self->operands->leaf_bytes};
}

static ferry_error *echo(void *context, ferry_call *arguments) {
  call *self = context;
  self->lent =
      (places){2, .each = {span_of(self, arguments->operands), span_of(self, arguments->results)}};
  for (size_t i = 0; i < arguments->operand_count; i++) {
    memcpy(arguments->results[i].data, arguments->operands[i].data, self->operands->leaf_bytes);
  }
  return NULL;
}

static void run_site(void *context) {
  const call *self = context;
  const cargo *operands = self->operands;
  must(ferry_stream_enter(operands->rig->device, operands->stream));
  must(ferry_call_site_run(self->site, operands->rig->device, operands->stream, operands->regions,
                           operands->leaves, self->results->regions, self->results->leaves));
  ferry_stream_leave(operands->rig->device, operands->stream);
}

// The program would go on with its results only queued, but the clock has to wait for them.
static void call_back_by_ferry(void *context) {
  call *self = context;
  as_program(run_site, self);
  rig_synchronize(self->operands->rig);
}

static void run_jax_callback(void *context) {
  const call *self = context;
  xla_gpu_call_back(self->peer, self->results);
}

static void call_back_as_jax(void *self) {
  as_program(run_jax_callback, self);
}

static ferry_error *store_result(void *context, const void *chunk, size_t bytes) {
  call *self = context;
  (void)bytes;
  xla_gpu_store_result(self->results, self->received++, chunk);
  return NULL;
}

// Operands have the IDs from zero, and results those after them.
static void run_channels(void *context) {
  call *self = context;
  size_t leaves = self->operands->leaves;
  size_t bytes = self->operands->leaf_bytes;
  for (size_t i = 0; i < leaves; i++) {
    must(ferry_channels_send(self->channels, (int64_t)i, xla_gpu_fetch_operand(self->peer, i),
                             bytes, bytes, FERRY_FOREVER, NULL));
  }
  ferry_receiver receiver = {sizeof receiver, bytes, .take_chunk = store_result, .context = self};
  self->received = 0;
  for (size_t i = 0; i < leaves; i++) {
    must(ferry_channels_receive(self->channels, (int64_t)(leaves + i), &receiver, FERRY_FOREVER,
                                NULL));
  }
}

static void send_and_receive_by_ferry(void *self) {
  as_program(run_channels, self);
}

static void run_xla_channels(void *context) {
  const call *self = context;
  xla_gpu_send_and_receive(self->peer, self->results);
}

static void send_and_receive_as_xla(void *self) {
  as_program(run_xla_channels, self);
}

static void open_site_and_channels(call *self, const char *function) {
  const cargo *operands = self->operands;
  ferry_call_site_options site = {sizeof site, function, operands->shape,
                                  .result_shape = self->results->shape};
  must(ferry_calls_reserve(operands->rig->device, &site));
  must(ferry_call_site_create(&site, &self->site));

  int64_t *ids = allocate(2 * operands->leaves * sizeof *ids);
  for (size_t i = 0; i < 2 * operands->leaves; i++) {
    ids[i] = (int64_t)i;
  }
  ferry_channels_options options = {sizeof options, &site, ids,
                                    .result_ids = ids + operands->leaves};
  must(ferry_channels_create(operands->rig->device, &options, &self->channels));
  free(ids);
}

static void compare(call *self) {
  label size = cargo_label(self->operands);
  size_t bytes = self->operands->bytes;
  outcome result = cargo_on_device(self->results);
  subject callbacks[] = {
      {"ferry", call_back_by_ferry, self, result, .in_place = &self->lent},
      {XLA_GPU_NAME, call_back_as_jax, self, .outcome = result},
  };
  measure((trial){label_of("callback %s", size.text), .bytes = 2 * bytes}, callbacks,
          FY_COUNT_OF(callbacks));
  subject channels[] = {
      {"ferry", send_and_receive_by_ferry, self, .outcome = result},
      {XLA_GPU_NAME, send_and_receive_as_xla, self, result, .temporary_bytes = bytes},
  };
  measure((trial){label_of("send/recv %s", size.text), .bytes = 2 * bytes}, channels,
          FY_COUNT_OF(channels));
}

void compare_calls(rig *on, size_t leaves, size_t leaf_bytes) {
  label leaf_shape = label_of("u8[%zu]", leaf_bytes);
  call self = {.operands = cargo_create(on, leaves, leaf_shape),
               .results = cargo_create(on, leaves, leaf_shape)};
  self.peer = xla_gpu_create(self.operands);
  ferry_function_options options = {sizeof options, "echo", echo, .context = &self};
  ferry_function *function;
  must(ferry_function_register(&options, &function));
  open_site_and_channels(&self, options.name);

  compare(&self);

  ferry_channels_destroy(self.channels);
  ferry_call_site_destroy(self.site);
  ferry_function_unregister(function);
  xla_gpu_destroy(self.peer);
  cargo_destroy(self.results);
  cargo_destroy(self.operands);
}
