// Pinned memory on a machine whose GPUs are on two NUMA nodes.
#include "callback/calls.h"
#include "pinned/two_sockets.h"

// Devices 0 and 2 are on node 0, and device 1 is on node 1.
static ferry_device *device_at(int32_t ordinal) {
  ferry_device *device = NULL;
  assert_ok(ferry_manager_device(rig.manager, ordinal, &device));
  assert_int_equal(ferry_device_numa_node(device), ordinal % 2);
  return device;
}

// Moves the rig's helpers to another device.
static void work_on(int32_t ordinal) {
  calls_clear();
  rig_clear();
  ferry_stream_destroy(rig.device, rig.stream);
  rig.device = device_at(ordinal);
  assert_ok(ferry_stream_create(rig.device, &rig.stream));
}

static int node_of(const void *address) {
  standin_pinned_block block;
  assert_true(rig.standin->describe_pinned(address, &block));
  return block.node == STANDIN_NODE_OF_DEVICE ? block.device % 2 : block.node;
}

static ferry_block *acquire_near(int32_t ordinal, size_t bytes) {
  ferry_block *block = NULL;
  assert_ok(ferry_pinned_acquire_near(device_at(ordinal), bytes, &block));
  return block;
}

static int node_that_serves(int32_t ordinal, size_t bytes) {
  ferry_block *block = acquire_near(ordinal, bytes);
  int node = node_of(ferry_block_data(block));
  ferry_block_release(block);
  return node;
}

// Checks the host's side of every copy since the last call.
static void assert_staged_on(int node) {
  static standin_entry log[STANDIN_LOG_ENTRIES];
  assert_ok(ferry_stream_synchronize(rig.device, rig.stream));
  size_t count = rig.standin->read_log(log, COUNT_OF(log));
  size_t checked = 0;
  for (const standin_entry *entry = log; entry < log + count; entry++) {
    if (entry->what == STANDIN_COPY_QUEUED && entry->direction != STANDIN_DEVICE_TO_DEVICE) {
      bool is_upload = entry->direction == STANDIN_HOST_TO_DEVICE;
      assert_int_equal(node_of(is_upload ? entry->source : entry->destination), node);
      checked++;
    }
  }
  assert_true(checked >= 2);
  rig_count_from_here();
}

static void transfers_feeds_and_calls_stage_on_their_devices_node(void **state) {
  (void)state;
  for (int32_t ordinal = 0; ordinal < 3; ordinal++) {
    work_on(ordinal);
    rig_count_from_here();
    ferry_shape *shape = rig_shape("f32[1000]");
    value *sent = rig_value(shape, NULL, DENSE);
    ferry_buffer *buffer = rig_buffer_holding(shape, sent);
    assert_holds(buffer, sent);
    assert_staged_on(ordinal % 2);

    ferry_infeed *infeed = rig_infeed((ferry_infeed_options){.capacity_items = 2});
    ferry_outfeed *outfeed = rig_outfeed((ferry_outfeed_options){.capacity_items = 2});
    assert_ok(put_value(infeed, shape, sent));
    assert_ok(read_into(infeed, buffer));
    assert_ok(write_from(outfeed, buffer));
    ferry_message_release(take_one(outfeed));
    assert_staged_on(ordinal % 2);

    add_callback("f", echo, NULL);
    program call = program_for(FERRY_CALL_HOST, buffer, rig_buffer(shape));
    assert_ok(run(&call));
    assert_staged_on(ordinal % 2);
  }
  assert_int_equal(preferred_node, -1);
}

static void devices_of_one_node_share_and_the_counts_cover_all_nodes(void **state) {
  (void)state;
  ferry_block *blocks[] = {acquire_near(0, KIB), acquire_near(1, KIB), acquire_near(2, KIB)};
  ferry_pinned_stats stats = rig_pinned_stats();
  assert_int_equal(stats.driver_allocations, 2);
  assert_int_equal(stats.acquisitions, 3);
  assert_int_equal(stats.in_use_bytes, 3 * KIB);
  assert_int_equal(stats.reserved_bytes, rig.standin->usage().pinned_bytes);
  ferry_block_release(blocks[0]);
  ferry_block_release(blocks[2]);
  assert_ok(ferry_manager_trim(rig.manager));
  assert_int_equal(rig.standin->usage().pinned_blocks, 1);
  ferry_block_release(blocks[1]);
  assert_ok(ferry_manager_trim(rig.manager));
  assert_int_equal(rig.standin->usage().pinned_blocks, 0);
  assert_int_equal(rig_pinned_stats().peak_reserved_bytes, stats.reserved_bytes);
}

static void the_managers_own_blocks_are_near_the_first_device_opened(void **state) {
  (void)state;
  ferry_manager *manager = NULL;
  ferry_device *device = NULL;
  ferry_block *block = NULL;
  assert_ok(ferry_manager_create(rig.platform, NULL, &manager));
  assert_ok(ferry_manager_device(manager, 1, &device));
  assert_ok(ferry_manager_device(manager, 0, &device));
  assert_ok(ferry_pinned_acquire(manager, 1, &block));
  assert_int_equal(node_of(ferry_block_data(block)), 1);
  ferry_block_release(block);
  assert_ok(ferry_pinned_acquire_near(device, 1, &block));
  assert_fails(ferry_manager_destroy(manager), FERRY_FAILED_PRECONDITION, "1 pinned blocks");
  ferry_block_release(block);
  assert_ok(ferry_manager_destroy(manager));
}

static void a_lent_block_of_any_node_waits_for_its_copy(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("u8[65536]");
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_block *block = acquire_near(1, 64 * KIB);
  ferry_view view = rig_value(shape, NULL, DENSE)->views[0];
  view.data = ferry_block_data(block);
  rig_stall();
  assert_ok(ferry_buffer_upload_async(buffer, rig.stream, &view, 1, NULL, NULL, NULL));
  ferry_block_release(block);
  assert_int_equal(rig_pinned_stats().in_use_bytes, 64 * KIB);
}

static void at_the_cap_idle_slabs_make_way_for_another_node(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 8 * MIB, .strict_pinning = 1});
  rig_count_from_here();
  ferry_block *halves[] = {acquire_near(0, 4 * MIB), acquire_near(0, 4 * MIB)};
  ferry_block_release(halves[0]);
  ferry_block_release(halves[1]);
  assert_int_equal(node_that_serves(1, KIB), 1);
  assert_counted(pinned_frees, 1);
  assert_int_equal(node_that_serves(1, 8 * MIB), 1);
  assert_int_equal(rig.standin->usage().peak_pinned_bytes, 8 * MIB);
}

static void at_the_cap_a_busy_slabs_idle_part_serves_another_node(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 4 * MIB, .strict_pinning = 1});
  ferry_block *held = acquire_near(0, KIB);
  assert_int_equal(node_that_serves(1, MIB), 0);
  ferry_block *block = NULL;
  assert_fails(ferry_pinned_acquire_near(device_at(1), 4 * MIB, &block), FERRY_RESOURCE_EXHAUSTED,
               "limit");
  ferry_block_release(held);
}

static void nodes_that_alternate_at_the_cap_do_not_keep_pinning(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 8 * MIB, .strict_pinning = 1});
  for (int32_t i = 0; i < 10; i++) {
    ferry_block_release(acquire_near(i % 2, 6 * MIB));
  }
  assert_int_equal(rig_pinned_stats().driver_allocations, 1);
}

static void a_program_takes_another_nodes_idle_memory_before_unpinned(void **state) {
  (void)state;
  work_on(1);
  ferry_shape *shape = rig_shape("f32[1000]");
  add_callback("f", echo, NULL);
  program call = program_for(FERRY_CALL_HOST, rig_buffer(shape), rig_buffer(shape));
  // The trim takes the call's reservation and all of its node's memory, and a call cannot allocate.
  assert_ok(ferry_manager_trim(rig.manager));
  ferry_block_release(acquire_near(0, MIB));
  rig_count_from_here();
  assert_ok(run(&call));
  assert_staged_on(0);
  assert_int_equal(rig_pinned_stats().fallbacks, 0);
}

static void a_reserve_spares_growth_on_every_node_that_fits(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 12 * MIB});
  device_at(1);
  assert_ok(ferry_pinned_reserve(rig.manager, 5 * MIB));
  rig_count_from_here();
  assert_int_equal(node_that_serves(0, 5 * MIB), 0);
  assert_int_equal(node_that_serves(1, 5 * MIB), 1);
  assert_counted(pinned_allocations, 0);

  assert_ok(ferry_pinned_reserve(rig.manager, 12 * MIB));
  rig_count_from_here();
  assert_int_equal(node_that_serves(0, 12 * MIB), 0);
  assert_counted(pinned_allocations, 0);
}

static void a_policy_of_the_users_is_followed(void **state) {
  (void)state;
  preferred_node = 0;
  int node = node_that_serves(1, KIB);
  preferred_node = -1;
  assert_int_equal(node, 0);
}

static void hip_uses_the_devices_node_where_policies_are_forbidden(void **state) {
  (void)state;
  refuses_policies = true;
  int node = node_that_serves(1, KIB);
  refuses_policies = false;
  assert_int_equal(node, rig.platform == FERRY_PLATFORM_ROCM ? 1 : STANDIN_ANY_NODE);
}

static void *churn(void *device) {
  for (size_t i = 0; i < 300; i++) {
    ferry_block *block = NULL;
    ferry_error_destroy(ferry_pinned_acquire_near(device, (1 + i % 7) * MIB, &block));
    ferry_block_release(block);
  }
  return NULL;
}

static void racing_nodes_stay_under_the_one_cap(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 10 * MIB, .strict_pinning = 1});
  rig_count_from_here();
  pthread_t other = start_thread(churn, device_at(1));
  churn(device_at(0));
  join_thread(other);
  assert_in_range(rig.standin->usage().peak_pinned_bytes, 1, 10 * MIB);
  assert_int_equal(rig_pinned_stats().in_use_bytes, 0);
}

int main(void) {
  rig.standin = standin_open();
  bool is_cuda = rig.standin->personality().vendor == STANDIN_CUDA;
  rig.platform = is_cuda ? FERRY_PLATFORM_CUDA : FERRY_PLATFORM_ROCM;
  const struct CMUnitTest tests[] = {
      CALL_TEST(transfers_feeds_and_calls_stage_on_their_devices_node),
      RIG_TEST(devices_of_one_node_share_and_the_counts_cover_all_nodes),
      RIG_TEST(the_managers_own_blocks_are_near_the_first_device_opened),
      RIG_TEST(a_lent_block_of_any_node_waits_for_its_copy),
      RIG_TEST(at_the_cap_idle_slabs_make_way_for_another_node),
      RIG_TEST(at_the_cap_a_busy_slabs_idle_part_serves_another_node),
      RIG_TEST(nodes_that_alternate_at_the_cap_do_not_keep_pinning),
      CALL_TEST(a_program_takes_another_nodes_idle_memory_before_unpinned),
      RIG_TEST(a_reserve_spares_growth_on_every_node_that_fits),
      RIG_TEST(a_policy_of_the_users_is_followed),
      RIG_TEST(hip_uses_the_devices_node_where_policies_are_forbidden),
      RIG_TEST(racing_nodes_stay_under_the_one_cap),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
