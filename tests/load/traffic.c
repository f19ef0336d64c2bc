#include "load/traffic.h"

#include "base/error.h"
#include "base/numbers.h"
#include "support/cargo.h"
#include "support/check.h"
#include "support/platform.h"

typedef struct trip {
  ferry_device *device;
  ferry_stream *stream;
  ferry_shape *shape;
  ferry_buffer *buffer;
  ferry_block *memory;
  ferry_infeed *infeed;
  ferry_outfeed *outfeed;
  cargo cargo;
} trip;

ferry_device *traffic_open(void) {
  ferry_manager *manager = NULL;
  ferry_device *device = NULL;
  assert_ok(ferry_manager_create(platform_under_test(), NULL, &manager));
  assert_ok(ferry_manager_device(manager, 0, &device));
  return device;
}

static ferry_error *set_out(trip *self, const char *text) {
  FY_TRY(ferry_shape_parse(text, strlen(text), &self->shape));
  FY_TRY(ferry_stream_create(self->device, &self->stream));
  FY_TRY(ferry_buffer_allocate(self->device, self->shape, NULL, &self->buffer));
  FY_TRY(ferry_pinned_acquire(ferry_device_manager(self->device), cargo_bytes(self->shape),
                              &self->memory));
  self->cargo = (cargo){.shape = self->shape, .memory = ferry_block_data(self->memory)};
  ferry_infeed_options in = {.struct_size = sizeof in, .shape = self->shape, .capacity_items = 1};
  FY_TRY(ferry_infeed_create(self->device, &in, &self->infeed));
  ferry_outfeed_options out = {.struct_size = sizeof out, .capacity_items = 1};
  FY_TRY(ferry_outfeed_create(self->device, &out, &self->outfeed));
  return ferry_outfeed_reserve(self->outfeed, self->shape);
}

static ferry_error *check_arrival(cargo *load, size_t number) {
  bool matches = cargo_matches(load->shape, load->views, load->dims, number);
  return matches ? NULL : ferry_error_create(FERRY_DATA_LOSS, "the value changed on its way");
}

static ferry_error *pass_through_feeds(trip *self, size_t number) {
  cargo *load = &self->cargo;
  const ferry_region *regions = ferry_buffer_leaves(self->buffer);
  cargo_pack(load, number);
  FY_TRY(ferry_infeed_put(self->infeed, NULL, load->views, load->count, FERRY_FOREVER, NULL));
  cargo_wipe(load);
  FY_TRY(ferry_infeed_read(self->infeed, self->stream, self->shape, regions, load->count,
                           FERRY_FOREVER, NULL));
  FY_TRY(ferry_outfeed_write(self->outfeed, self->stream, self->shape, regions, load->count, 0,
                             FERRY_FOREVER, NULL));
  FY_TRY(
      ferry_outfeed_get(self->outfeed, load->views, load->count, load->dims, FERRY_FOREVER, NULL));
  return check_arrival(load, number);
}

static ferry_error *pass_through_transfers(trip *self, size_t number) {
  cargo *load = &self->cargo;
  cargo_pack(load, number);
  FY_TRY(ferry_buffer_upload(self->buffer, NULL, load->views, load->count));
  cargo_wipe(load);
  ferry_event *event = NULL;
  FY_TRY(ferry_buffer_download_async(self->buffer, NULL, load->views, load->count, load->dims, NULL,
                                     NULL, &event));
  ferry_error *error = ferry_event_wait(event, FERRY_FOREVER, NULL);
  ferry_event_release(event);
  return error ? error : check_arrival(load, number);
}

static ferry_error *travel(trip *self, size_t number) {
  static const char *const shapes[] = {"s32[]", "(u8[<=40], s32[6000])", "u8[<=900,300]"};
  FY_TRY(set_out(self, shapes[number % FY_COUNT_OF(shapes)]));
  FY_TRY(pass_through_feeds(self, number % 8));
  return pass_through_transfers(self, number % 8 + 1);
}

ferry_error *traffic_run(ferry_device *device, size_t number) {
  trip self = {.device = device};
  ferry_error *error = travel(&self, number);
  ferry_stream_destroy(device, self.stream);
  ferry_outfeed_release(self.outfeed);
  ferry_infeed_release(self.infeed);
  ferry_block_release(self.memory);
  ferry_buffer_release(self.buffer);
  ferry_shape_release(self.shape);
  return error;
}
