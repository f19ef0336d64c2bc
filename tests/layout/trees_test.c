// Every path on which the host copies a tree shares it among threads, however small its leaves.
#include <stdlib.h>

#include "base/parallel.h"
#include "ferry/ferry.h"
#include "manager/device.h"
#include "support/check.h"

enum {
  THREADS = 4,
  LEAVES = 144,
  SIDE = 128,
  LEAF_BYTES = SIDE * SIDE * 4,
  NODE = 3,
};

static atomic_size_t shared_parts;
static atomic_int last_node;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void __real_fy_parallel_run(size_t parts, void (*run)(void *, size_t), void *context);
void __wrap_fy_parallel_run(size_t parts, void (*run)(void *, size_t), void *context);

void __wrap_fy_parallel_run(size_t parts, void (*run)(void *, size_t), void *context) {
  int node = fy_parallel_prefer_node(-1);
  fy_parallel_prefer_node(node);
  last_node = node >= 0 ? node : last_node;
  shared_parts += parts >= THREADS ? parts : 0;
  __real_fy_parallel_run(parts, run, context);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

// Every value here is large enough for 16 parts on each pass over it.
#define assert_shared(call, passes)                                                                \
  do {                                                                                             \
    shared_parts = 0;                                                                              \
    assert_ok(call);                                                                               \
    assert_in_range(shared_parts, 16 * (passes), SIZE_MAX);                                        \
  } while (0)

typedef struct tree {
  ferry_manager *manager;
  ferry_device *device;
  ferry_stream *stream;
  ferry_shape *shape;
  ferry_buffer *buffer;
  char *memory;
  ferry_view views[LEAVES];
} tree;

static void open_tree(tree *self, const int64_t *byte_strides) {
  static const int64_t dims[] = {SIDE, SIDE};
  assert_ok(ferry_manager_create(FERRY_PLATFORM_HOST, NULL, &self->manager));
  assert_ok(ferry_manager_device(self->manager, 0, &self->device));
  assert_ok(ferry_stream_create(self->device, &self->stream));
  ferry_shape *leaf = NULL;
  const char *text = "f32[128,128]";
  assert_ok(ferry_shape_parse(text, strlen(text), &leaf));
  const ferry_shape *leaves[LEAVES];
  self->memory = calloc(LEAVES, LEAF_BYTES);
  for (size_t i = 0; i < LEAVES; i++) {
    leaves[i] = leaf;
    self->views[i] =
        (ferry_view){self->memory + i * LEAF_BYTES, FERRY_TYPE_F32, 2, dims, byte_strides};
  }
  assert_ok(ferry_shape_create_tuple(leaves, LEAVES, &self->shape));
  ferry_shape_release(leaf);
  assert_ok(ferry_buffer_allocate(self->device, self->shape, NULL, &self->buffer));
}

static void close_tree(tree *self) {
  ferry_buffer_release(self->buffer);
  ferry_shape_release(self->shape);
  ferry_stream_destroy(self->device, self->stream);
  assert_ok(ferry_manager_destroy(self->manager));
  free(self->memory);
}

static ferry_error *transfer_on_stream(tree *self, bool uploads) {
  ferry_event *event = NULL;
  assert_ok(uploads ? ferry_buffer_upload_async(self->buffer, self->stream, self->views, LEAVES,
                                                NULL, NULL, &event)
                    : ferry_buffer_download_async(self->buffer, self->stream, self->views, LEAVES,
                                                  NULL, NULL, NULL, &event));
  ferry_error *error = ferry_event_wait(event, FERRY_FOREVER, NULL);
  ferry_event_release(event);
  return error;
}

static void check_transfers(tree *self) {
  assert_shared(ferry_buffer_upload(self->buffer, NULL, self->views, LEAVES), 1);
  assert_shared(ferry_buffer_download(self->buffer, NULL, self->views, LEAVES, NULL), 1);
  assert_shared(transfer_on_stream(self, true), 2);
  assert_shared(transfer_on_stream(self, false), 2);
}

static void check_infeed(tree *self) {
  const ferry_region *regions = ferry_buffer_leaves(self->buffer);
  ferry_infeed *infeed = NULL;
  assert_ok(ferry_infeed_create(self->device, NULL, &infeed));
  assert_shared(ferry_infeed_put(infeed, self->shape, self->views, LEAVES, FERRY_FOREVER, NULL), 1);
  assert_shared(ferry_infeed_read(infeed, NULL, self->shape, regions, LEAVES, FERRY_FOREVER, NULL),
                1);
  assert_ok(ferry_infeed_put(infeed, self->shape, self->views, LEAVES, FERRY_FOREVER, NULL));
  shared_parts = 0;
  assert_ok(
      ferry_infeed_read(infeed, self->stream, self->shape, regions, LEAVES, FERRY_FOREVER, NULL));
  assert_ok(ferry_stream_synchronize(self->device, self->stream));
  assert_in_range(shared_parts, 16, SIZE_MAX);
  ferry_infeed_release(infeed);
}

static void check_outfeed(tree *self) {
  const ferry_region *regions = ferry_buffer_leaves(self->buffer);
  ferry_outfeed *feed = NULL;
  assert_ok(ferry_outfeed_create(self->device, NULL, &feed));
  assert_shared(
      ferry_outfeed_write(feed, NULL, self->shape, regions, LEAVES, 0, FERRY_FOREVER, NULL), 1);
  assert_shared(ferry_outfeed_get(feed, self->views, LEAVES, NULL, FERRY_FOREVER, NULL), 1);
  ferry_outfeed_release(feed);
}

static void small_leaves_share_the_threads(void **state) {
  (void)state;
  const int64_t *strides[] = {NULL, (const int64_t[]){4, (int64_t)4 * SIDE}};
  for (size_t i = 0; i < 2; i++) {
    tree self;
    open_tree(&self, strides[i]);
    check_transfers(&self);
    check_infeed(&self);
    check_outfeed(&self);
    close_tree(&self);
  }
}

static void staging_asks_for_the_devices_node(void **state) {
  (void)state;
  tree self;
  open_tree(&self, NULL);
  self.device->context->numa_node = NODE;
  for (int uploads = 0; uploads < 2; uploads++) {
    last_node = -1;
    assert_ok(transfer_on_stream(&self, uploads));
    assert_int_equal(last_node, NODE);
  }
  last_node = -1;
  check_outfeed(&self);
  assert_int_equal(last_node, NODE);
  assert_int_equal(fy_parallel_prefer_node(-1), -1);
  close_tree(&self);
}

static ferry_error *set_each_result(void *memory, ferry_call *call) {
  for (size_t i = 0; i < call->result_count; i++) {
    ferry_view view = call->results[i];
    view.data = memory;
    FY_TRY(ferry_call_set_result(call, i, &view));
  }
  return NULL;
}

// Each is too small to be shared for its own sake.
static void a_callbacks_results_count_as_one_copy(void **state) {
  (void)state;
  tree self;
  open_tree(&self, NULL);
  self.device->context->numa_node = NODE;
  const char *text = "(u8[1048576], u8[1048576], u8[1048576], u8[1048576])";
  ferry_shape *shape = NULL;
  ferry_buffer *results = NULL;
  ferry_function *function = NULL;
  ferry_call_site *site = NULL;
  assert_ok(ferry_shape_parse(text, strlen(text), &shape));
  assert_ok(ferry_buffer_allocate(self.device, shape, NULL, &results));
  ferry_function_options named = {sizeof named, "results", set_each_result, .context = self.memory};
  assert_ok(ferry_function_register(&named, &function));
  ferry_call_site_options options = {sizeof options, "results", .result_shape = shape};
  assert_ok(ferry_call_site_create(&options, &site));

  last_node = -1;
  assert_shared(
      ferry_call_site_run(site, self.device, NULL, NULL, 0, ferry_buffer_leaves(results), 4), 1);
  assert_int_equal(last_node, NODE);
  ferry_call_site_destroy(site);
  ferry_function_unregister(function);
  ferry_buffer_release(results);
  ferry_shape_release(shape);
  close_tree(&self);
}

int main(void) {
  fy_parallel_set_threads(THREADS);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(small_leaves_share_the_threads),
      cmocka_unit_test(staging_asks_for_the_devices_node),
      cmocka_unit_test(a_callbacks_results_count_as_one_copy),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
