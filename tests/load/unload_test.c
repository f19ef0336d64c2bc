// Closes the shared library while one of its threads is in a completion, and opens it again. The
// arguments are the library's path and the number of a platform.
#include <dlfcn.h>
#include <semaphore.h>
#include <stdlib.h>

#include "ferry/ferry.h"
#include "support/check.h"

static const char *path;
static ferry_platform platform;
static void *library;
static sem_t is_inside;
static sem_t may_return;

static void (*find(const char *name))(void) {
  union {
    void *object;
    void (*function)(void);
  } found = {dlsym(library, name)};
  assert_non_null(found.object);
  return found.function;
}

#define CALL(name, ...) ((__typeof__(&(name)))find(#name))(__VA_ARGS__)

static ferry_manager *open_library(void) {
  library = dlopen(path, RTLD_NOW);
  assert_non_null(library);
  ferry_manager *manager = NULL;
  assert_null(CALL(ferry_manager_get, platform, &manager));
  return manager;
}

static void dawdle(void *context, const ferry_error *error) {
  (void)context;
  (void)error;
  sem_post(&is_inside);
  sem_wait(&may_return);
}

static void work_in_flight_survives_dlclose(void **state) {
  (void)state;
  ferry_manager *manager = open_library();
  ferry_device *device = NULL;
  ferry_shape *shape = NULL;
  ferry_buffer *buffer = NULL;
  ferry_event *event = NULL;
  int32_t number = 42;
  ferry_view view = {.data = &number, .type = FERRY_TYPE_S32};
  assert_null(CALL(ferry_manager_device, manager, 0, &device));
  assert_null(CALL(ferry_shape_create_array, FERRY_TYPE_S32, 0, NULL, NULL, &shape));
  assert_null(CALL(ferry_buffer_allocate, device, shape, NULL, &buffer));
  assert_null(CALL(ferry_buffer_upload_async, buffer, NULL, &view, 1, dawdle, NULL, &event));
  sem_wait(&is_inside);
  assert_int_equal(dlclose(library), 0);

  // The completion returns into the library's code, which must still be there.
  assert_non_null(dlopen(path, RTLD_NOW | RTLD_NOLOAD));
  assert_int_equal(dlclose(library), 0);
  sem_post(&may_return);

  assert_ptr_equal(open_library(), manager);
  assert_null(CALL(ferry_event_wait, event, FERRY_FOREVER, NULL));
  number = 0;
  assert_null(CALL(ferry_buffer_download, buffer, NULL, &view, 1, NULL));
  assert_int_equal(number, 42);
  CALL(ferry_event_release, event);
  CALL(ferry_buffer_release, buffer);
  CALL(ferry_shape_release, shape);
  assert_int_equal(dlclose(library), 0);
}

int main(int argc, char **argv) {
  assert_int_equal(argc, 3);
  path = argv[1];
  platform = (ferry_platform)strtol(argv[2], NULL, 10);
  assert_true(sem_init(&is_inside, 0, 0) == 0 && sem_init(&may_return, 0, 0) == 0);
  const struct CMUnitTest tests[] = {cmocka_unit_test(work_in_flight_survives_dlclose)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
