// ferry's transfers on the buffers of a front end that has its own client of a real plugin.
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

#include "pjrt/front_end.h"
#include "pjrt/programs.h"

static ferry_buffer *wrap(PJRT_Buffer *handle) {
  ferry_buffer *buffer;
  assert_ok(ferry_pjrt_buffer_wrap(rig.client, handle, NULL, FERRY_FOREVER, NULL, &buffer));
  return buffer;
}

static atomic_int destroyed;

static void destroy_and_count(void *handle) {
  front_destroy(handle);
  atomic_fetch_add(&destroyed, 1);
}

// The ferry buffer takes `handle` with it.
static ferry_buffer *hand_over(PJRT_Buffer *handle) {
  ferry_pjrt_wrap_options options = {sizeof options, destroy_and_count, handle};
  ferry_buffer *buffer;
  assert_ok(ferry_pjrt_buffer_wrap(rig.client, handle, &options, FERRY_FOREVER, NULL, &buffer));
  return buffer;
}

static ferry_error *try_to_wrap(PJRT_Buffer *handle, int64_t timeout_ns, ferry_cancel *cancel) {
  int before = atomic_load(&destroyed);
  ferry_pjrt_wrap_options options = {sizeof options, destroy_and_count, handle};
  ferry_buffer *buffer = NULL;
  ferry_error *error =
      ferry_pjrt_buffer_wrap(rig.client, handle, &options, timeout_ns, cancel, &buffer);
  assert_null(buffer);
  assert_int_equal(atomic_load(&destroyed), before);
  return error;
}

static PJRT_Buffer *allocate(PJRT_Buffer_Type type, int64_t length, PJRT_Memory *memory) {
  PJRT_Client_CreateUninitializedBuffer_Args create = {
      .client = ferry_pjrt_client_handle(rig.client),
      .shape_dims = &length,
      .shape_num_dims = 1,
      .shape_element_type = type,
      .device = memory ? NULL : ferry_pjrt_client_device_handle(rig.client, 0),
      .memory = memory};
  CALL_PJRT(PJRT_Client_CreateUninitializedBuffer, &create);
  return create.buffer;
}

static void each_side_reads_what_the_other_wrote(void **state) {
  (void)state;
  PJRT_Buffer *theirs = front_vector(1, VECTOR(1, 2, 3, 4));
  ferry_buffer *buffer = wrap(theirs);
  assert_ptr_equal(ferry_buffer_device(buffer), rig.devices[1]);
  assert_ptr_equal(ferry_pjrt_buffer_handle(rig.client, buffer), theirs);
  rig_assert_shape(ferry_buffer_shape(buffer), "s32[4]{0}");
  rig_assert_vector(buffer, VECTOR(1, 2, 3, 4));
  front_assert_vector(theirs, VECTOR(1, 2, 3, 4));

  theirs = allocate(PJRT_Buffer_Type_S32, LENGTH, NULL);
  buffer = wrap(theirs);
  ferry_view backwards = rig_view(&VECTOR(5, 6, 7, 8)[3]);
  backwards.byte_strides = (int64_t[]){-4};
  assert_ok(ferry_buffer_upload(buffer, NULL, &backwards, 1));
  ferry_buffer_release(buffer);
  PJRT_Buffer *sum;
  assert_ok(front_run(front_compile(ADD), 0, (PJRT_Buffer *[]){theirs, theirs}, 2, &sum));
  front_assert_vector(sum, VECTOR(16, 14, 12, 10));
  front_assert_vector(theirs, VECTOR(8, 7, 6, 5));
}

static void nibbles_are_packed_as_the_plugin_packs_them(void **state) {
  (void)state;
  int8_t values[] = {15, 2, 13, 4, 11, 6, 9};
  int8_t seen[7];
  ferry_buffer *buffer = hand_over(
      front_upload(ferry_pjrt_client_handle(rig.client), 0, PJRT_Buffer_Type_U4, values, 7));
  rig_assert_shape(ferry_buffer_shape(buffer), "u4[7]{0:E(4)}");
  ferry_view view = {seen, FERRY_TYPE_U4, 1, (int64_t[]){7}, NULL};
  assert_ok(ferry_buffer_download(buffer, NULL, &view, 1, NULL));
  assert_memory_equal(seen, values, 7);

  int8_t others[] = {1, 2, 3, 4, 5, 6, 7};
  view.data = others;
  assert_ok(ferry_buffer_upload(buffer, NULL, &view, 1));
  front_download(ferry_pjrt_buffer_handle(rig.client, buffer), seen, 7);
  assert_memory_equal(seen, others, 7);
  ferry_buffer_release(buffer);
}

static void layouts_scalars_tokens_and_empty_arrays_keep_their_shapes(void **state) {
  (void)state;
  PJRT_LoadedExecutable *program = front_compile(
      PROGRAM("(%x: !vector) -> (tensor<2x2xi32> {mhlo.layout_mode = \"{0,1}\"}, tensor<f32>,\n"
              "                  !stablehlo.token, !order) {\n"
              "  %square = stablehlo.reshape %x : (!vector) -> tensor<2x2xi32>\n"
              "  %scalar = stablehlo.constant dense<1.5> : tensor<f32>\n"
              "  %token = stablehlo.after_all : !stablehlo.token\n"
              "  %empty = stablehlo.constant dense<0> : !order\n"
              "  return %square, %scalar, %token, %empty\n"
              "    : tensor<2x2xi32>, tensor<f32>, !stablehlo.token, !order }"));
  PJRT_Buffer *argument = front_vector(0, VECTOR(1, 2, 3, 4));
  PJRT_Buffer *results[4];
  assert_ok(front_run(program, 0, &argument, 1, results));
  front_destroy(argument);
  int32_t square[4];
  float scalar;
  const char *shapes[] = {"s32[2,2]{0,1}", "f32[]", "token[]", "u8[0]{0}"};
  ferry_view views[] = {{square, FERRY_TYPE_S32, 2, (int64_t[]){2, 2}, NULL},
                        {.data = &scalar, .type = FERRY_TYPE_F32},
                        {.type = FERRY_TYPE_TOKEN},
                        {NULL, FERRY_TYPE_U8, 1, (int64_t[]){0}, NULL}};
  for (size_t i = 0; i < 4; i++) {
    ferry_buffer *buffer = hand_over(results[i]);
    rig_assert_shape(ferry_buffer_shape(buffer), shapes[i]);
    assert_ok(ferry_buffer_download(buffer, NULL, &views[i], 1, NULL));
    ferry_buffer_release(buffer);
  }
  assert_memory_equal(square, VECTOR(1, 2, 3, 4), sizeof square);
  assert_true(scalar == 1.5F);
}

static void a_dynamic_buffers_sizes_are_read_back(void **state) {
  (void)state;
  PJRT_LoadedExecutable *program = front_compile(
      PROGRAM("(%x: !vector) -> tensor<?x2xi32, #stablehlo.bounds<2, ?>> {\n"
              "  %first = stablehlo.slice %x [0:1] : (!vector) -> tensor<1xi32>\n"
              "  %rows = stablehlo.reshape %first : (tensor<1xi32>) -> tensor<i32>\n"
              "  %square = stablehlo.reshape %x : (!vector) -> tensor<2x2xi32>\n"
              "  %live = stablehlo.set_dimension_size %square, %rows, dim = 0\n"
              "    : (tensor<2x2xi32>, tensor<i32>) -> tensor<?x2xi32, #stablehlo.bounds<2, ?>>\n"
              "  return %live : tensor<?x2xi32, #stablehlo.bounds<2, ?>> }"));
  for (int32_t rows = 0; rows <= 2; rows++) {
    PJRT_Buffer *argument = front_vector(0, VECTOR(rows, 5, 6, 7));
    PJRT_Buffer *result;
    assert_ok(front_run(program, 0, &argument, 1, &result));
    front_destroy(argument);
    ferry_buffer *buffer = hand_over(result);
    rig_assert_shape(ferry_buffer_shape(buffer), "s32[<=2,2]{1,0}");
    int64_t sizes[2];
    assert_ok(ferry_buffer_read_sizes(buffer, NULL, sizes, 2));
    assert_memory_equal(sizes, ((int64_t[]){rows, 2}), sizeof sizes);
    int32_t live[LENGTH] = {0};
    int32_t expected[LENGTH] = {0};
    ferry_view view = {live, FERRY_TYPE_S32, 2, (int64_t[]){2, 2}, NULL};
    assert_ok(ferry_buffer_download(buffer, NULL, &view, 1, NULL));
    memcpy(expected, VECTOR(rows, 5, 6, 7), (size_t)rows * 2 * sizeof(int32_t));
    assert_memory_equal(live, expected, sizeof live);
    ferry_buffer_release(buffer);
  }
}

// Gives a vector that is not ready until its `out_filler` has been given the values, or an error.
static PJRT_Buffer *create_pending(PJRT_AsyncHostToDeviceTransferManager **out_filler) {
  PJRT_Device_DefaultMemory_Args memory = {.device =
                                               ferry_pjrt_client_device_handle(rig.client, 0)};
  CALL_PJRT(PJRT_Device_DefaultMemory, &memory);
  PJRT_ShapeSpec shape = {sizeof shape, NULL, (int64_t[]){LENGTH}, 1, PJRT_Buffer_Type_S32};
  PJRT_Client_CreateBuffersForAsyncHostToDevice_Args create = {
      .client = ferry_pjrt_client_handle(rig.client),
      .shape_specs = &shape,
      .num_shape_specs = 1,
      .memory = memory.memory};
  CALL_PJRT(PJRT_Client_CreateBuffersForAsyncHostToDevice, &create);
  PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer_Args pending = {.transfer_manager =
                                                                           create.transfer_manager};
  CALL_PJRT(PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer, &pending);
  *out_filler = create.transfer_manager;
  return pending.buffer_out;
}

static void destroy_filler(PJRT_AsyncHostToDeviceTransferManager *filler) {
  PJRT_AsyncHostToDeviceTransferManager_Destroy_Args destroy = {.transfer_manager = filler};
  CALL_PJRT(PJRT_AsyncHostToDeviceTransferManager_Destroy, &destroy);
}

static void the_wait_for_a_buffer_can_be_given_up(void **state) {
  (void)state;
  PJRT_AsyncHostToDeviceTransferManager *filler;
  PJRT_Buffer *pending = create_pending(&filler);
  assert_fails(try_to_wrap(pending, 0, NULL), FERRY_DEADLINE_EXCEEDED, "not ready");
  ferry_cancel *cancel;
  assert_ok(ferry_cancel_create(&cancel));
  ferry_cancel_trigger(cancel, "enough");
  assert_fails(try_to_wrap(pending, FERRY_FOREVER, cancel), FERRY_CANCELLED, "not ready", "enough");
  ferry_cancel_destroy(cancel);

  PJRT_AsyncHostToDeviceTransferManager_TransferData_Args fill = {.transfer_manager = filler,
                                                                  .data = VECTOR(4, 3, 2, 1),
                                                                  .transfer_size =
                                                                      LENGTH * sizeof(int32_t),
                                                                  .is_last_transfer = true};
  CALL_PJRT(PJRT_AsyncHostToDeviceTransferManager_TransferData, &fill);
  rig_assert_vector(hand_over(pending), VECTOR(4, 3, 2, 1));
  assert_ok(front_await(fill.done_with_h2d_transfer));
  destroy_filler(filler);
}

static void a_result_can_be_wrapped_as_soon_as_its_program_is_launched(void **state) {
  (void)state;
  PJRT_LoadedExecutable *add_item = front_compile(ADD_ITEM);
  ferry_infeed *in = rig_infeed(0, "in");
  for (int32_t i = 0; i < 20; i++) {
    rig_put(in, VECTOR(i));
    PJRT_Buffer *argument = front_vector(0, VECTOR(100));
    PJRT_Buffer *sum;
    PJRT_Event *end;
    assert_ok(front_launch(add_item, 0, &argument, 1, &sum, &end));
    rig_assert_vector(hand_over(sum), VECTOR(100 + i));
    assert_ok(front_await(end));
    front_destroy(argument);
  }
}

static void a_buffer_that_could_not_be_filled_gives_that_error(void **state) {
  (void)state;
  PJRT_AsyncHostToDeviceTransferManager *filler;
  PJRT_Buffer *pending = create_pending(&filler);
  PJRT_AsyncHostToDeviceTransferManager_SetBufferError_Args failure = {
      .transfer_manager = filler,
      .error_code = PJRT_Error_Code_DATA_LOSS,
      .error_message = "no input",
      .error_message_size = strlen("no input")};
  CALL_PJRT(PJRT_AsyncHostToDeviceTransferManager_SetBufferError, &failure);
  assert_fails(try_to_wrap(pending, FERRY_FOREVER, NULL), FERRY_DATA_LOSS,
               "what was to fill it failed", "no input");
  destroy_filler(filler);
  front_destroy(pending);
}

static void deleted_and_donated_buffers_are_refused(void **state) {
  (void)state;
  PJRT_Buffer *deleted = front_vector(0, VECTOR(1));
  CALL_PJRT(PJRT_Buffer_Delete, &(PJRT_Buffer_Delete_Args){.buffer = deleted});
  assert_fails(try_to_wrap(deleted, FERRY_FOREVER, NULL), FERRY_FAILED_PRECONDITION,
               "wrapping a PJRT buffer", "deleted or donated");
  front_destroy(deleted);

  rig_put(rig_infeed(0, "in"), VECTOR(10));
  PJRT_Buffer *donated = front_vector(0, VECTOR(1));
  PJRT_Buffer *sum;
  assert_ok(front_run(front_compile(ADD_ITEM), 0, &donated, 1, &sum));
  assert_fails(try_to_wrap(donated, FERRY_FOREVER, NULL), FERRY_FAILED_PRECONDITION,
               "deleted or donated");
  front_destroy(donated);
  front_destroy(sum);
}

static void wrapped_memory_is_not_donated(void **state) {
  (void)state;
  rig_put(rig_infeed(0, "in"), VECTOR(10));
  PJRT_Buffer *handle = front_vector(0, VECTOR(1, 2));
  ferry_buffer *buffer = hand_over(handle);
  PJRT_Buffer *sum;
  ferry_error *error = front_run(front_compile(ADD_ITEM), 0, &handle, 1, &sum);
  if (rig_is_gpu()) {
    assert_fails(error, FERRY_INVALID_ARGUMENT, "external reference");
  } else {
    assert_ok(error); // The CPU plugin gives the program a copy.
    front_assert_vector(sum, VECTOR(11, 2));
  }
  rig_assert_vector(buffer, VECTOR(1, 2));
}

static void wrapped_memory_is_not_freed(void **state) {
  (void)state;
  PJRT_Buffer *handle = front_vector(0, VECTOR(1, 2, 3, 4));
  ferry_buffer *buffer = hand_over(handle);
  CALL_PJRT(PJRT_Buffer_Delete, &(PJRT_Buffer_Delete_Args){.buffer = handle});
  ferry_buffer *successor = hand_over(front_vector(0, VECTOR(9, 9, 9, 9)));
  assert_ptr_not_equal(ferry_buffer_leaves(successor)->data, ferry_buffer_leaves(buffer)->data);
  rig_assert_vector(buffer, VECTOR(1, 2, 3, 4));
  ferry_buffer_release(successor);
}

static void release_viewed(void *data, void *buffer) {
  (void)data;
  ferry_buffer_release(buffer);
}

// The plugin calls the front end's function from inside ferry's release of the view.
static void freeing_one_wrapped_buffer_may_release_another(void **state) {
  (void)state;
  atomic_store(&destroyed, 0);
  ferry_buffer *viewed = hand_over(front_vector(0, VECTOR(1, 2, 3, 4)));
  PJRT_Device_DefaultMemory_Args memory = {.device =
                                               ferry_pjrt_client_device_handle(rig.client, 0)};
  CALL_PJRT(PJRT_Device_DefaultMemory, &memory);
  // The CUDA plugin of JAX 0.10.2 aborts when it is asked about a view that was given no layout.
  PJRT_Buffer_MemoryLayout layout = {
      .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled,
      .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                .minor_to_major = (int64_t[]){0},
                .minor_to_major_size = 1}};
  PJRT_Client_CreateViewOfDeviceBuffer_Args view = {.client = ferry_pjrt_client_handle(rig.client),
                                                    .device_buffer_ptr =
                                                        ferry_buffer_leaves(viewed)->data,
                                                    .dims = (int64_t[]){LENGTH},
                                                    .num_dims = 1,
                                                    .element_type = PJRT_Buffer_Type_S32,
                                                    .memory = memory.memory,
                                                    .layout = &layout,
                                                    .on_delete_callback = release_viewed,
                                                    .on_delete_callback_arg = viewed};
  CALL_PJRT(PJRT_Client_CreateViewOfDeviceBuffer, &view);
  ferry_buffer *buffer = hand_over(view.buffer);
  CALL_PJRT(PJRT_Buffer_Delete, &(PJRT_Buffer_Delete_Args){.buffer = view.buffer});
  rig_assert_vector(buffer, VECTOR(1, 2, 3, 4));
  // A GPU plugin may free the view later, on a thread of its own.
  while (atomic_load(&destroyed) < 2) {
    sched_yield();
  }
}

static void an_execution_holds_a_wrapped_argument_and_never_overwrites_it(void **state) {
  (void)state;
  ferry_infeed *in = rig_infeed(0, "in");
  ferry_pjrt_executable *add_item = rig_compile(ADD_ITEM, 0);
  PJRT_Buffer *handle = front_vector(0, VECTOR(1, 2));
  ferry_pjrt_argument argument = {.buffer = wrap(handle), .donate = true};
  ferry_buffer *sum;
  rig_put(in, VECTOR(10));
  assert_ok(rig_run(add_item, &argument, 1, NULL, &sum, 1));
  rig_assert_vector(sum, VECTOR(11, 2));

  atomic_store(&destroyed, 0);
  argument.buffer = hand_over(handle);
  ferry_pjrt_execution *execution;
  assert_ok(ferry_pjrt_execution_start(add_item, &argument, 1, NULL, &execution));
  assert_int_equal(atomic_load(&destroyed), 0);
  rig_put(in, VECTOR(20));
  assert_ok(rig_finish(execution, &sum, 1));
  assert_int_equal(atomic_load(&destroyed), 1);
  rig_assert_vector(sum, VECTOR(21, 2));
}

static void a_wrapped_buffer_keeps_ferrys_client(void **state) {
  (void)state;
  ferry_buffer *buffer = hand_over(front_vector(0, VECTOR(1)));
  assert_fails(ferry_pjrt_client_destroy(rig.client), FERRY_FAILED_PRECONDITION, "1 in all",
               "wrapped buffers");
  rig_assert_vector(buffer, VECTOR(1));
}

static void another_clients_buffer_is_refused(void **state) {
  (void)state;
  PJRT_Client *other = front_create_client();
  PJRT_Buffer *foreign = front_upload(other, 0, PJRT_Buffer_Type_S32, VECTOR(1), LENGTH);
  assert_fails(try_to_wrap(foreign, FERRY_FOREVER, NULL), FERRY_INVALID_ARGUMENT, "another client");
  front_assert_vector(foreign, VECTOR(1));
  front_destroy_client(other);
}

static void a_buffer_on_a_device_that_the_manager_lacks_is_refused(void **state) {
  (void)state;
  if (rig_is_gpu()) {
    print_message("A GPU's manager has every device.\n");
    skip();
  }
  PJRT_Client *handle = ferry_pjrt_client_handle(rig.client);
  PJRT_Buffer *second = front_vector(1, VECTOR(1));
  assert_ok(ferry_pjrt_client_destroy(rig.client));
  assert_ok(ferry_pjrt_client_adopt(api, handle, NULL, &rig.client));
  assert_fails(try_to_wrap(second, FERRY_FOREVER, NULL), FERRY_INVALID_ARGUMENT,
               "on device 1, and the client has 1", "larger host_device_count");
  front_destroy(second);
}

static void host_memory_is_wrapped_only_on_the_cpu(void **state) {
  (void)state;
  PJRT_Device_AddressableMemories_Args list = {.device =
                                                   ferry_pjrt_client_device_handle(rig.client, 0)};
  CALL_PJRT(PJRT_Device_AddressableMemories, &list);
  assert_true(list.num_memories > 1);
  for (size_t i = 1; i < list.num_memories; i++) {
    PJRT_Buffer *handle = allocate(PJRT_Buffer_Type_S32, LENGTH, list.memories[i]);
    if (rig_is_gpu()) {
      PJRT_Memory_Kind_Args kind = {.memory = list.memories[i]};
      CALL_PJRT(PJRT_Memory_Kind, &kind);
      char place[64];
      snprintf(place, sizeof place, "in the memory \"%.*s\"", (int)kind.kind_size, kind.kind);
      assert_fails(try_to_wrap(handle, FERRY_FOREVER, NULL), FERRY_INVALID_ARGUMENT, place,
                   "PJRT_Buffer_CopyToMemory");
      front_destroy(handle);
      continue;
    }
    ferry_buffer *buffer = wrap(handle);
    ferry_view view = rig_view(VECTOR(7, 8));
    assert_ok(ferry_buffer_upload(buffer, NULL, &view, 1));
    ferry_buffer_release(buffer);
    front_assert_vector(handle, VECTOR(7, 8));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      adopted_test(each_side_reads_what_the_other_wrote),
      adopted_test(nibbles_are_packed_as_the_plugin_packs_them),
      adopted_test(layouts_scalars_tokens_and_empty_arrays_keep_their_shapes),
      adopted_test(a_dynamic_buffers_sizes_are_read_back),
      adopted_test(the_wait_for_a_buffer_can_be_given_up),
      adopted_test(a_result_can_be_wrapped_as_soon_as_its_program_is_launched),
      adopted_test(a_buffer_that_could_not_be_filled_gives_that_error),
      adopted_test(deleted_and_donated_buffers_are_refused),
      adopted_test(wrapped_memory_is_not_donated),
      adopted_test(wrapped_memory_is_not_freed),
      adopted_test(freeing_one_wrapped_buffer_may_release_another),
      adopted_test(an_execution_holds_a_wrapped_argument_and_never_overwrites_it),
      adopted_test(a_wrapped_buffer_keeps_ferrys_client),
      adopted_test(another_clients_buffer_is_refused),
      adopted_test(a_buffer_on_a_device_that_the_manager_lacks_is_refused),
      adopted_test(host_memory_is_wrapped_only_on_the_cpu),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
