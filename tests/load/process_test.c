// Fork and exit, while other threads have work in flight.
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/fixtures.h"
#include "load/traffic.h"

enum {
  BUSY_THREADS = 3,
  ATTEMPTS = 20,
};

static ferry_device *device;
static sem_t round_done;
static atomic_bool stops;

static void *stay_busy(void *unused) {
  (void)unused;
  ferry_error *error = NULL;
  for (size_t round = 0; error == NULL && !stops; round++) {
    error = traffic_run(device, round);
    sem_post(&round_done);
  }
  return error;
}

static void *stay_busy_through_exit(void *unused) {
  ferry_error *error = stay_busy(unused);
  if (ferry_error_code(error) != FERRY_UNAVAILABLE) {
    print_error("a busy thread got: %s\n", ferry_error_message(error));
    _exit(EXIT_FAILURE);
  }
  ferry_error_destroy(error);
  for (;;) {
    pause();
  }
}

// Gives the busy threads time to meet whatever the exit handlers have torn down.
static void linger(void) {
  usleep(5000);
}

static bool exit_while_busy(void *rounds) {
  assert_int_equal(atexit(linger), 0);
  device = traffic_open();
  for (int i = 0; i < BUSY_THREADS; i++) {
    pthread_detach(start_thread(stay_busy_through_exit, NULL));
  }
  for (int i = 0; i < *(int *)rounds; i++) {
    sem_wait(&round_done);
  }
  exit(EXIT_SUCCESS);
}

// This has to run first: a child can use ferry only while its parent has not.
static void a_process_can_exit_with_work_in_flight(void **state) {
  (void)state;
  for (int rounds = 0; rounds < ATTEMPTS; rounds++) {
    assert_true(holds_in_child(exit_while_busy, &rounds));
  }
}

typedef struct belongings {
  ferry_shape *shape;
  ferry_buffer *buffer;
  ferry_block *block;
  ferry_stream *stream;
  ferry_infeed *infeed;
  ferry_outfeed *outfeed;
} belongings;

static void let_go(const belongings *own) {
  ferry_infeed_close(own->infeed, NULL);
  ferry_outfeed_close(own->outfeed, NULL);
  ferry_infeed_release(own->infeed);
  ferry_outfeed_release(own->outfeed);
  ferry_stream_destroy(device, own->stream);
  ferry_block_release(own->block);
  ferry_buffer_release(own->buffer);
  ferry_shape_release(own->shape);
}

static bool is_refused(ferry_error *error) {
  bool names_fork = ferry_error_code(error) == FERRY_FAILED_PRECONDITION &&
                    strstr(ferry_error_message(error), "forked child") != NULL;
  ferry_error_destroy(error);
  return names_fork;
}

// Any of these would hang on a lock that a busy thread held, or on a thread that is not there.
static bool everything_is_refused(void *context) {
  const belongings *own = context;
  ferry_manager *manager = ferry_device_manager(device);
  const ferry_region *regions = ferry_buffer_leaves(own->buffer);
  int32_t number = 0;
  ferry_view view = {.data = &number, .type = FERRY_TYPE_S32};
  ferry_block *block = NULL;
  ferry_manager *other = NULL;
  ferry_pinned_stats stats = {.struct_size = sizeof stats};
  bool refused =
      is_refused(ferry_manager_get(ferry_manager_platform(manager), &other)) &&
      is_refused(ferry_manager_trim(manager)) && is_refused(ferry_device_reset(device)) &&
      is_refused(ferry_pinned_acquire(manager, 1, &block)) &&
      is_refused(ferry_pinned_get_stats(manager, &stats)) &&
      is_refused(ferry_stream_synchronize(device, own->stream)) &&
      is_refused(ferry_buffer_upload(own->buffer, own->stream, &view, 1)) &&
      is_refused(
          ferry_buffer_download_async(own->buffer, NULL, &view, 1, NULL, NULL, NULL, NULL)) &&
      is_refused(ferry_infeed_put(own->infeed, own->shape, &view, 1, FERRY_FOREVER, NULL)) &&
      is_refused(
          ferry_infeed_read(own->infeed, NULL, own->shape, regions, 1, FERRY_FOREVER, NULL)) &&
      is_refused(ferry_outfeed_write(own->outfeed, NULL, own->shape, regions, 1, 0, 0, NULL)) &&
      is_refused(ferry_outfeed_get(own->outfeed, &view, 1, NULL, FERRY_FOREVER, NULL));
  let_go(own);
  return refused && ferry_manager_destroy(manager) == NULL;
}

static void a_forked_child_is_refused_and_the_parent_goes_on(void **state) {
  (void)state;
  device = traffic_open();
  belongings own = {0};
  assert_ok(ferry_shape_create_array(FERRY_TYPE_S32, 0, NULL, NULL, &own.shape));
  assert_ok(ferry_buffer_allocate(device, own.shape, NULL, &own.buffer));
  assert_ok(ferry_pinned_acquire(ferry_device_manager(device), 1, &own.block));
  assert_ok(ferry_stream_create(device, &own.stream));
  assert_ok(ferry_infeed_create(device, NULL, &own.infeed));
  assert_ok(ferry_outfeed_create(device, NULL, &own.outfeed));

  pthread_t busy[BUSY_THREADS];
  for (int i = 0; i < BUSY_THREADS; i++) {
    busy[i] = start_thread(stay_busy, NULL);
  }
  for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
    sem_wait(&round_done);
    assert_true(holds_in_child(everything_is_refused, &own));
  }
  stops = true;
  for (int i = 0; i < BUSY_THREADS; i++) {
    void *error = NULL;
    assert_int_equal(pthread_join(busy[i], &error), 0);
    assert_ok(error);
  }
  let_go(&own);
  assert_ok(ferry_manager_destroy(ferry_device_manager(device)));
}

int main(void) {
  // Or each child that exits would print its parent's output again.
  assert_int_equal(setvbuf(stdout, NULL, _IOLBF, 0), 0);
  assert_int_equal(sem_init(&round_done, 0, 0), 0);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_process_can_exit_with_work_in_flight),
      cmocka_unit_test(a_forked_child_is_refused_and_the_parent_goes_on),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
