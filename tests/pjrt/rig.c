#include "pjrt/rig.h"

#include <stdio.h>
#include <stdlib.h>

#include "standin/standin.h"

enum {
  MAX_KEPT = 64
};

test_rig rig;

static struct {
  ferry_pjrt_executable *executables[MAX_KEPT];
  ferry_shape *shapes[MAX_KEPT];
  ferry_infeed *infeeds[MAX_KEPT];
  ferry_outfeed *outfeeds[MAX_KEPT];
  size_t count;
} kept;

static size_t next_slot(void) {
  assert_true(kept.count < MAX_KEPT);
  return kept.count++;
}

static ferry_platform platform(void) {
  const standin_controls *driver = standin_open();
  if (driver == NULL) {
    return FERRY_PLATFORM_HOST;
  }
  return driver->personality().vendor == STANDIN_CUDA ? FERRY_PLATFORM_CUDA : FERRY_PLATFORM_ROCM;
}

bool rig_is_gpu(void) {
  return standin_open() != NULL;
}

void rig_create_manager(size_t device_count) {
  rig = (test_rig){.plugin_path = getenv("FERRY_PJRT_PLUGIN")};
  assert_non_null(rig.plugin_path);
  ferry_manager_options manager = {.struct_size = sizeof manager,
                                   .host_device_count = rig_is_gpu() ? 0 : device_count};
  assert_ok(ferry_manager_create(platform(), &manager, &rig.manager));
}

void rig_list_devices(size_t device_count) {
  for (size_t i = 0; i < device_count; i++) {
    rig.devices[i] = ferry_pjrt_client_device(rig.client, i);
    assert_non_null(rig.devices[i]);
  }
}

static int open_rig(size_t device_count) {
  rig_create_manager(device_count);
  ferry_pjrt_setting for_cpu = {"cpu_device_count", .number = (double)device_count};
  ferry_pjrt_setting for_gpu[] = {
      {"visible_devices", .integers = (int64_t[]){0, 1, 2, 3}, .integer_count = device_count},
      {"preallocate", FERRY_TYPE_PRED, .number = 0}};
  ferry_pjrt_client_options options = {sizeof options, rig.manager,
                                       rig_is_gpu() ? for_gpu : &for_cpu, rig_is_gpu() ? 2 : 1};
  assert_ok(ferry_pjrt_client_create(rig.plugin_path, &options, &rig.client));
  rig_list_devices(device_count);
  return 0;
}

int rig_setup(void **state) {
  (void)state;
  return open_rig(2);
}

int rig_setup_four(void **state) {
  (void)state;
  return open_rig(4);
}

int rig_teardown(void **state) {
  (void)state;
  for (size_t i = 0; i < kept.count; i++) {
    ferry_pjrt_executable_release(kept.executables[i]);
    ferry_shape_release(kept.shapes[i]);
    ferry_infeed_release(kept.infeeds[i]);
    ferry_outfeed_release(kept.outfeeds[i]);
  }
  memset(&kept, 0, sizeof kept);
  assert_ok(ferry_pjrt_client_destroy(rig.client));
  assert_ok(ferry_manager_destroy(rig.manager));
  return 0;
}

char *rig_read_file(const char *name, size_t *out_bytes) {
  enum {
    CAPACITY = 1 << 16
  };
  char path[4096];
  (void)snprintf(path, sizeof path, FERRY_TEST_DATA "/pjrt/%s", name);
  FILE *file = fopen(path, "rb");
  assert_non_null(file);
  char *data = malloc(CAPACITY);
  *out_bytes = fread(data, 1, CAPACITY, file);
  assert_true(feof(file));
  assert_int_equal(fclose(file), 0);
  return data;
}

ferry_pjrt_executable *rig_reload(ferry_pjrt_executable *executable) {
  void *saved;
  size_t bytes;
  assert_ok(ferry_pjrt_executable_serialize(executable, &saved, &bytes));
  ferry_pjrt_executable_release(executable);
  assert_ok(ferry_pjrt_executable_deserialize(rig.client, saved, bytes, &executable));
  free(saved);
  return executable;
}

ferry_error *rig_try_compile(const char *text, uint64_t replicas,
                             ferry_pjrt_executable **out_executable) {
  ferry_pjrt_compile_options options = {.struct_size = sizeof options, .replicas = replicas};
  return ferry_pjrt_executable_compile(rig.client, text, strlen(text), &options, out_executable);
}

ferry_pjrt_executable *rig_compile(const char *text, uint64_t replicas) {
  ferry_pjrt_executable **executable = &kept.executables[next_slot()];
  assert_ok(rig_try_compile(text, replicas, executable));
  return *executable;
}

const ferry_shape *rig_shape(const char *text) {
  ferry_shape **shape = &kept.shapes[next_slot()];
  assert_ok(ferry_shape_parse(text, strlen(text), shape));
  return *shape;
}

ferry_infeed *rig_infeed(size_t device, const char *name) {
  ferry_infeed_options options = {
      .struct_size = sizeof options, .name = name, .shape = rig_shape("s32[4]")};
  ferry_infeed **feed = &kept.infeeds[next_slot()];
  assert_ok(ferry_infeed_create(rig.devices[device], &options, feed));
  return *feed;
}

ferry_outfeed *rig_outfeed(size_t device, const char *name) {
  ferry_outfeed_options options = {.struct_size = sizeof options, .name = name};
  ferry_outfeed **feed = &kept.outfeeds[next_slot()];
  assert_ok(ferry_outfeed_create(rig.devices[device], &options, feed));
  return *feed;
}

ferry_view rig_view(int32_t *values) {
  static const int64_t length = LENGTH;
  return (ferry_view){values, FERRY_TYPE_S32, 1, &length, NULL};
}

ferry_buffer *rig_upload(size_t device, int32_t *values) {
  ferry_buffer *buffer;
  ferry_view view = rig_view(values);
  assert_ok(ferry_buffer_allocate(rig.devices[device], rig_shape("s32[4]"), NULL, &buffer));
  assert_ok(ferry_buffer_upload(buffer, NULL, &view, 1));
  return buffer;
}

void rig_put(ferry_infeed *feed, int32_t *values) {
  ferry_view view = rig_view(values);
  assert_ok(ferry_infeed_put(feed, NULL, &view, 1, 0, NULL));
}

ferry_error *rig_finish(ferry_pjrt_execution *execution, ferry_buffer **out_results, size_t count) {
  ferry_error *error = ferry_pjrt_execution_take_results(execution, out_results, count);
  ferry_pjrt_execution_release(execution);
  return error;
}

ferry_error *rig_run(ferry_pjrt_executable *executable, const ferry_pjrt_argument *arguments,
                     size_t count, const ferry_pjrt_execute_options *options,
                     ferry_buffer **out_results, size_t result_count) {
  ferry_pjrt_execution *execution;
  ferry_error *error =
      ferry_pjrt_execution_start(executable, arguments, count, options, &execution);
  return error ? error : rig_finish(execution, out_results, result_count);
}

void rig_assert_vector(ferry_buffer *buffer, const int32_t *expected) {
  int32_t actual[LENGTH];
  ferry_view view = rig_view(actual);
  assert_ok(ferry_buffer_download(buffer, NULL, &view, 1, NULL));
  ferry_buffer_release(buffer);
  assert_memory_equal(actual, expected, sizeof actual);
}

void rig_assert_shape(const ferry_shape *shape, const char *expected) {
  char text[256];
  ferry_shape_print(shape, text, sizeof text);
  assert_string_equal(text, expected);
}
