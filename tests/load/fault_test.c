// A device faults while a copy is in flight and a thread is asleep in every kind of wait.
#include "base/fixtures.h"
#include "base/numbers.h"
#include "load/census.h"
#include "load/traffic.h"
#include "standin/standin.h"

static ferry_shape *shape;
static ferry_buffer *buffer;
static ferry_stream *stalled;
static ferry_event *upload;
static ferry_infeed *empty_infeed;
static ferry_infeed *full_infeed;
static ferry_outfeed *empty_outfeed;
static ferry_outfeed *full_outfeed; // Of a message that is behind the stall.

#define SCALAR (&(ferry_view){.data = &(int32_t){7}, .type = FERRY_TYPE_S32})

static ferry_error *wait_for_upload(void) {
  return ferry_event_wait(upload, FERRY_FOREVER, NULL);
}

static ferry_error *download(void) {
  return ferry_buffer_download(buffer, stalled, SCALAR, 1, NULL);
}

static ferry_error *put(void) {
  return ferry_infeed_put(full_infeed, shape, SCALAR, 1, FERRY_FOREVER, NULL);
}

static ferry_error *read_item(void) {
  return ferry_infeed_read(empty_infeed, stalled, shape, ferry_buffer_leaves(buffer), 1,
                           FERRY_FOREVER, NULL);
}

static ferry_error *write_item(void) {
  return ferry_outfeed_write(full_outfeed, stalled, shape, ferry_buffer_leaves(buffer), 1, 0,
                             FERRY_FOREVER, NULL);
}

static ferry_error *get_pending_item(void) {
  return ferry_outfeed_get(full_outfeed, SCALAR, 1, NULL, FERRY_FOREVER, NULL);
}

static ferry_error *select_feed(void) {
  return ferry_outfeed_select(&empty_outfeed, 1, FERRY_FOREVER, NULL, &(size_t){0});
}

typedef struct waiter {
  ferry_error *(*wait)(void);
  pthread_t thread;
  ferry_error *error;
} waiter;

static void *run_waiter(void *context) {
  waiter *self = context;
  pthread_setname_np(pthread_self(), "waiter");
  self->error = self->wait();
  return NULL;
}

static void make_feeds(ferry_device *device) {
  ferry_infeed_options in = {.struct_size = sizeof in, .capacity_items = 1};
  ferry_outfeed_options out = {.struct_size = sizeof out, .capacity_items = 1};
  assert_ok(ferry_infeed_create(device, &in, &empty_infeed));
  assert_ok(ferry_infeed_create(device, &in, &full_infeed));
  assert_ok(ferry_outfeed_create(device, &out, &empty_outfeed));
  assert_ok(ferry_outfeed_create(device, &out, &full_outfeed));
  assert_ok(put());
}

static void every_waiter_wakes_with_the_fault(void **state) {
  (void)state;
  const standin_controls *standin = standin_open();
  ferry_device *device = traffic_open();
  assert_ok(ferry_shape_create_array(FERRY_TYPE_S32, 0, NULL, NULL, &shape));
  assert_ok(ferry_buffer_allocate(device, shape, NULL, &buffer));
  assert_ok(ferry_stream_create(device, &stalled));
  make_feeds(device);
  standin->stall(stalled);
  assert_ok(ferry_buffer_upload_async(buffer, stalled, SCALAR, 1, NULL, NULL, &upload));
  assert_ok(write_item());

  waiter waiters[] = {{.wait = wait_for_upload}, {.wait = download},   {.wait = put},
                      {.wait = read_item},       {.wait = write_item}, {.wait = get_pending_item},
                      {.wait = select_feed}};
  for (size_t i = 0; i < FY_COUNT_OF(waiters); i++) {
    waiters[i].thread = start_thread(run_waiter, &waiters[i]);
    census_await_sleep("waiter", i + 1);
  }
  standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
  for (size_t i = 0; i < FY_COUNT_OF(waiters); i++) {
    join_thread(waiters[i].thread);
    assert_fails(waiters[i].error, FERRY_INTERNAL, "can no longer be used", "(700)");
  }

  ferry_event_release(upload);
  ferry_infeed_release(empty_infeed);
  ferry_infeed_release(full_infeed);
  ferry_outfeed_release(empty_outfeed);
  ferry_outfeed_release(full_outfeed);
  ferry_stream_destroy(device, stalled);
  ferry_buffer_release(buffer);
  ferry_shape_release(shape);
  assert_ok(ferry_manager_destroy(ferry_device_manager(device)));
  standin->check_leaks();
  assert_int_equal(standin->take_violations(NULL, 0), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_waiter_wakes_with_the_fault)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
