// Device buffers that real XLA wrote, through every path and in both directions.
#include "support/golden.h"

#include <stdlib.h>

#include "conformance/rig.h"

enum {
  SHAPE_COLUMN,
  LIVE_COLUMN,
  HOST_COLUMN,
  DEVICE_COLUMN,
  ORDER_COLUMN,
};

// What stands in for a byte whose value does not matter.
#define JUNK 0xA7

typedef struct example {
  const golden_row *row;
  ferry_shape *shape;
  value *host;
  size_t device_bytes;
  uint8_t *device;
  uint8_t *significant; // The bits of `device` that hold something.
} example;

static size_t parse_hex(const char *text, uint8_t *bytes, uint8_t *significant) {
  size_t count = strlen(text) / 2;
  for (size_t i = 0; i < count; i++) {
    char digits[] = {text[2 * i], text[2 * i + 1], '\0'};
    bool matters = digits[0] != '.';
    bytes[i] = matters ? (uint8_t)strtoul(digits, NULL, 16) : JUNK;
    if (significant != NULL) {
      significant[i] = matters ? 0xFF : 0;
    }
  }
  return count;
}

// XLA's programs leave the spare bits of the last packed byte dirty, so the file leaves that whole
// byte open. This puts its elements back, and keeps the dirt.
static void restore_last_packed_byte(example *self, bool msb_first) {
  size_t bits = (size_t)ferry_type_bits(ferry_shape_type(self->shape));
  size_t used_bits = self->host->memory_bytes[0] * bits;
  size_t last = used_bits / 8;
  if (used_bits % 8 != 0 && self->significant[last] == 0) {
    uint8_t *image = rig_memory(self->device_bytes);
    reference_image(self->shape, self->host->views, false, msb_first, image);
    unsigned spare = msb_first ? 0xFFU >> (used_bits % 8) : 0xFFU << (used_bits % 8);
    self->device[last] = (uint8_t)(image[last] | spare);
    self->significant[last] = (uint8_t)~spare;
  }
}

static example read_example(const golden_row *row, bool msb_first) {
  example self = {.row = row, .shape = rig_shape(row->columns[SHAPE_COLUMN])};
  int64_t live[FERRY_MAX_RANK] = {0};
  char *next = row->columns[LIVE_COLUMN];
  for (int32_t axis = 0; axis < ferry_shape_rank(self.shape); axis++) {
    live[axis] = strtoll(next + (axis > 0), &next, 10);
  }
  self.host = rig_blank(self.shape, live, DENSE);
  assert_int_equal(strlen(row->columns[HOST_COLUMN]) / 2, self.host->memory_bytes[0]);
  parse_hex(row->columns[HOST_COLUMN], self.host->memory[0], NULL);

  self.device = rig_memory(strlen(row->columns[DEVICE_COLUMN]));
  self.significant = rig_memory(strlen(row->columns[DEVICE_COLUMN]));
  self.device_bytes = parse_hex(row->columns[DEVICE_COLUMN], self.device, self.significant);
  restore_last_packed_byte(&self, msb_first);
  return self;
}

static bool device_agrees(const example *self, ferry_buffer *buffer, const char *path) {
  uint8_t *actual = rig_memory(self->device_bytes);
  rig_peek(actual, ferry_buffer_leaves(buffer)->data, self->device_bytes);
  for (size_t i = 0; i < self->device_bytes; i++) {
    if ((actual[i] ^ self->device[i]) & self->significant[i]) {
      return golden_differs(self->row, "%s wrote %02x at byte %zu, and XLA %02x", path, actual[i],
                            i, self->device[i]);
    }
  }
  return true;
}

static bool host_agrees(const example *self, const ferry_view *view, const int64_t *live,
                        const char *path) {
  size_t dims_bytes = (size_t)view->rank * sizeof *live;
  if (dims_bytes > 0 && memcmp(live, self->host->dims, dims_bytes) != 0) {
    return golden_differs(self->row, "%s read other sizes", path);
  }
  return value_matches(self->host, view) ||
         golden_differs(self->row, "%s read other elements", path);
}

static bool goes_up(const example *self) {
  ferry_buffer *uploaded = rig_buffer_holding(self->shape, self->host);
  ferry_buffer *fed = rig_buffer(self->shape);
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.capacity_items = 1});
  assert_ok(put_value(feed, self->shape, self->host));
  assert_ok(read_into(feed, fed));
  return device_agrees(self, uploaded, "an upload") && device_agrees(self, fed, "an infeed");
}

static bool comes_down(const example *self) {
  ferry_buffer *buffer = rig_buffer(self->shape);
  rig_poke(ferry_buffer_leaves(buffer)->data, self->device, self->device_bytes);
  value *downloaded = rig_blank(self->shape, NULL, DENSE);
  int64_t live[FERRY_MAX_RANK];
  assert_ok(ferry_buffer_download(buffer, NULL, downloaded->views, 1, live));

  ferry_outfeed *feed = rig_outfeed((ferry_outfeed_options){.capacity_items = 1});
  assert_ok(write_from(feed, buffer));
  ferry_message *message = take_one(feed);
  const ferry_view *view = ferry_message_leaves(message);
  bool agrees = host_agrees(self, downloaded->views, live, "a download") &&
                host_agrees(self, view, view->dims, "an outfeed");
  ferry_message_release(message);
  return agrees;
}

static bool check_row(golden_row *row, void *context) {
  bool msb_first = *(const bool *)context;
  if (strcmp(row->columns[ORDER_COLUMN], msb_first ? "lsb" : "msb") == 0) {
    return true;
  }
  example self = read_example(row, msb_first);
  size_t allocated_bytes = ferry_buffer_leaves(rig_buffer(self.shape))->size_bytes;
  bool agrees = allocated_bytes == self.device_bytes
                    ? goes_up(&self) && comes_down(&self)
                    : golden_differs(row, "the buffer has %zu bytes, and XLA's %zu",
                                     allocated_bytes, self.device_bytes);
  rig_clear();
  return agrees;
}

static void check_rows(ferry_subbyte_order order) {
  rig_restart((ferry_manager_options){.subbyte_order = order});
  bool msb_first = order == FERRY_SUBBYTE_MSB;
  size_t rows = golden_check_rows(GOLDEN_BUFFER, check_row, &msb_first);
  print_message("%zu golden buffers\n", rows);
  assert_true(rows > 0);
}

static void buffers_match_xla_with_the_first_element_low(void **state) {
  (void)state;
  check_rows(FERRY_SUBBYTE_LSB);
}

static void buffers_match_xla_with_the_first_element_high(void **state) {
  (void)state;
  check_rows(FERRY_SUBBYTE_MSB);
}

DEFINE_GROUP(golden, RIG_TEST(buffers_match_xla_with_the_first_element_low),
             RIG_TEST(buffers_match_xla_with_the_first_element_high));
