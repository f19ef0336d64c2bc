// Puts each kind of feed under the crowd's load. The argument is the number of items.
#include <stdlib.h>

#include "base/error.h"
#include "load/crowd.h"
#include "support/check.h"

// Fewer than the threads at either end, so that both ends have to wait.
#define CAPACITY_ITEMS 6

static size_t items = 8000;

static ferry_view view_of(item *value) {
  return (ferry_view){
      .data = value->words, .type = FERRY_TYPE_S32, .rank = 1, .dims = &value->length};
}

static ferry_error *create_infeed(ferry_device *device, const ferry_shape *shape, void **out_feed) {
  ferry_infeed_options options = {
      .struct_size = sizeof options, .shape = shape, .capacity_items = CAPACITY_ITEMS};
  ferry_infeed *feed = NULL;
  FY_TRY(ferry_infeed_create(device, &options, &feed));
  *out_feed = feed;
  return NULL;
}

static ferry_error *put(void *feed, const berth *own, item *sent, int64_t timeout_ns) {
  (void)own;
  ferry_view view = view_of(sent);
  return ferry_infeed_put(feed, NULL, &view, 1, timeout_ns, NULL);
}

static ferry_error *read_and_download(void *feed, const berth *own, int64_t timeout_ns,
                                      item *out_items, size_t *out_count) {
  FY_TRY(ferry_infeed_read(feed, own->stream, ferry_buffer_shape(own->buffer),
                           ferry_buffer_leaves(own->buffer), 1, timeout_ns, NULL));
  item room = {.length = ITEM_BOUND};
  ferry_view view = view_of(&room);
  view.data = out_items->words;
  *out_count = 1;
  return ferry_buffer_download(own->buffer, own->stream, &view, 1, &out_items->length);
}

static void close_infeed(void *feed) {
  ferry_infeed_close(feed, NULL);
}

static void release_infeed(void *feed) {
  ferry_infeed_release(feed);
}

static void through_infeeds(void **state) {
  (void)state;
  crowd_run(&(feed_kind){create_infeed, put, read_and_download, close_infeed, release_infeed},
            items);
}

static ferry_error *create_outfeed(ferry_device *device, const ferry_shape *shape,
                                   void **out_feed) {
  ferry_outfeed_options options = {.struct_size = sizeof options, .capacity_items = CAPACITY_ITEMS};
  ferry_outfeed *feed = NULL;
  FY_TRY(ferry_outfeed_create(device, &options, &feed));
  *out_feed = feed;
  return ferry_outfeed_reserve(feed, shape);
}

static ferry_error *upload_and_write(void *feed, const berth *own, item *sent, int64_t timeout_ns) {
  ferry_view view = view_of(sent);
  FY_TRY(ferry_buffer_upload(own->buffer, own->stream, &view, 1));
  return ferry_outfeed_write(feed, own->stream, ferry_buffer_shape(own->buffer),
                             ferry_buffer_leaves(own->buffer), 1, 0, timeout_ns, NULL);
}

static ferry_error *take(void *feed, const berth *own, int64_t timeout_ns, item *out_items,
                         size_t *out_count) {
  (void)own;
  ferry_message *messages[MOST_IN_ONE_TAKE];
  FY_TRY(ferry_outfeed_take(feed, MOST_IN_ONE_TAKE, timeout_ns, NULL, messages, out_count));
  for (size_t i = 0; i < *out_count; i++) {
    const ferry_view *view = ferry_message_leaves(messages[i]);
    out_items[i].length = view->dims[0];
    memcpy(out_items[i].words, view->data, (size_t)view->dims[0] * sizeof(int32_t));
    ferry_message_release(messages[i]);
  }
  return NULL;
}

static void close_outfeed(void *feed) {
  ferry_outfeed_close(feed, NULL);
}

static void release_outfeed(void *feed) {
  ferry_outfeed_release(feed);
}

static void through_outfeeds(void **state) {
  (void)state;
  crowd_run(&(feed_kind){create_outfeed, upload_and_write, take, close_outfeed, release_outfeed},
            items);
}

int main(int argc, char **argv) {
  items = argc > 1 ? strtoul(argv[1], NULL, 10) : items;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(through_infeeds),
      cmocka_unit_test(through_outfeeds),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
