// What XLA may do that ferry may not, and the collectives that it queues.
#include <cuda.h>

#include "standin/checks/fixture.h"

// As much of NCCL's header as is used here.
enum {
  NCCL_INT32 = 2,
  NCCL_SUM = 0,
};
typedef struct nccl_id {
  char bytes[128];
} nccl_id;
int ncclGetUniqueId(nccl_id *out);
int ncclCommInitRankConfig(void **out, int size, nccl_id id, int rank, void *configuration);
int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, void *member,
                  void *stream);
int ncclSend(const void *from, size_t count, int type, int peer, void *member, void *stream);
int ncclRecv(void *to, size_t count, int type, int peer, void *member, void *stream);

TEST(xla_is_excused_ferrys_own_rules) {
  for (int is_xla = 0; is_xla <= 1; is_xla++) {
    standin->act_as_xla(is_xla);
    const int statuses[] = {
        cuCtxSynchronize(),
        cuMemcpyHtoD((uintptr_t)the.device, the.source, BYTES),
        cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_BLOCKING_SYNC),
    };
    assert_succeeds(cuStreamWaitEvent(the.first, the.event, 0));
    assert_int_equal(statuses[0] || statuses[1] || statuses[2], !is_xla);
    assert_int_equal(standin->take_violations(NULL, 0), is_xla ? 0 : 4);
  }
  assert_int_equal(count_on_device(the.device, BYTES, SOURCE_BYTE), BYTES);
  assert_refused(gpu_fill(the.device + 1, 0, BYTES, the.first), STANDIN_OUT_OF_BOUNDS);
  standin->act_as_xla(false);
}

TEST(only_xla_may_copy_memory_onto_itself) {
  CUdeviceptr memory = (uintptr_t)the.device;
  assert_refused(cuMemcpyDtoDAsync(memory, memory, 2, the.first), STANDIN_DEPENDENT_COPIES);
  standin->act_as_xla(true);
  assert_succeeds(cuMemcpyDtoDAsync(memory, memory, 2, the.first));
  assert_refused(cuMemcpyDtoDAsync(memory + 1, memory, 2, the.first), STANDIN_DEPENDENT_COPIES);
  standin->act_as_xla(false);
}

TEST(what_xla_makes_is_borrowed_and_neither_counted_nor_failed) {
  void *stream;
  void *event;
  void *memory;
  standin_usage before = standin->usage();
  standin->fail_call(1, 0);
  standin->act_as_xla(true);
  assert_succeeds(gpu_stream_create(&stream, GPU_NON_BLOCKING));
  assert_succeeds(gpu_event_create(&event));
  assert_succeeds(gpu_allocate(&memory, 1));
  standin->act_as_xla(false);
  standin_usage after = standin->usage();
  assert_memory_equal(&before, &after, sizeof before);
  assert_int_equal(standin->counters().calls, 0);

  standin->fail_call(0, 0);
  assert_refused(gpu_stream_destroy(stream), STANDIN_DESTROYED_BORROWED);
  assert_refused(gpu_event_destroy(event), STANDIN_DESTROYED_BORROWED);
  assert_refused(gpu_free(memory), STANDIN_DESTROYED_BORROWED);
  standin->act_as_xla(true);
  assert_succeeds(gpu_stream_destroy(stream) || gpu_event_destroy(event) || gpu_free(memory));
  standin->act_as_xla(false);
}

TEST(ferry_must_leave_the_context_that_xla_chose) {
  CUcontext first;
  CUcontext second;
  assert_succeeds(cuCtxGetCurrent(&first));
  standin->act_as_xla(true);
  assert_succeeds(cuDevicePrimaryCtxRetain(&second, 1));
  assert_succeeds(cuCtxSetCurrent(second));
  standin->act_as_xla(false);
  standin->check_restored();
  assert_nothing_caught();
  assert_succeeds(cuCtxSetCurrent(first));
  standin->check_restored();
  assert_caught(STANDIN_NOT_RESTORED);
  standin->set_current(0);
  standin->act_as_xla(true);
  assert_succeeds(cuDevicePrimaryCtxRelease(1));
  standin->act_as_xla(false);
}

TEST(virtual_memory_is_usable_only_while_it_is_mapped) {
  const CUmemAllocationProp where = {.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  size_t page;
  CUdeviceptr address;
  CUmemGenericAllocationHandle memory;
  assert_succeeds(cuMemGetAllocationGranularity(&page, &where, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  assert_refused(cuMemAddressReserve(&address, page + 1, 0, 0, 0), STANDIN_BAD_ARGUMENT);
  assert_succeeds(cuMemAddressReserve(&address, page, 0, 0, 0));
  assert_int_equal(address % page, 0);
  assert_succeeds(cuMemCreate(&memory, page, &where, 0));
  assert_succeeds(cuMemMap(address, page, 0, memory, 0));
  assert_succeeds(cuMemRelease(memory));
  assert_succeeds(cuMemsetD8Async(address, 1, page, the.first));
  assert_silent(cuMemUnmap(address, page), STANDIN_FREED_IN_USE);
  assert_refused(cuMemsetD8Async(address, 1, page, the.first), STANDIN_OUT_OF_BOUNDS);
  assert_succeeds(cuMemAddressFree(address, page));
}

// Each rank has a stream and one number of the fixture's memory.
static void *ranks[2];

static int32_t *join_ranks(int32_t first, int32_t second) {
  nccl_id id;
  assert_succeeds(ncclGetUniqueId(&id));
  assert_succeeds(ncclCommInitRankConfig(&ranks[0], 2, id, 0, NULL));
  assert_succeeds(ncclCommInitRankConfig(&ranks[1], 2, id, 1, NULL));
  standin->poke(the.device, (const int32_t[]){first, second}, 2 * sizeof(int32_t));
  return (void *)the.device;
}

static int wait_for_first(void) {
  return gpu_stream_synchronize(the.first);
}

TEST(a_collective_holds_its_stream_until_every_rank_has_joined) {
  int32_t *numbers = join_ranks(3, -10);
  assert_succeeds(ncclAllReduce(numbers, numbers, 1, NCCL_INT32, NCCL_SUM, ranks[0], the.first));
  background waiter;
  start(&waiter, wait_for_first);
  standin->await_blocked(1);
  assert_succeeds(
      ncclAllReduce(numbers + 1, numbers + 1, 1, NCCL_INT32, NCCL_SUM, ranks[1], the.second));
  assert_succeeds(finish(&waiter));
  assert_succeeds(gpu_stream_synchronize(the.second));
  int32_t sums[2];
  standin->peek(sums, numbers, sizeof sums);
  assert_memory_equal(sums, ((const int32_t[]){-7, -7}), sizeof sums);
}

static void *allocated;

static int allocate(void) {
  return gpu_allocate(&allocated, 1);
}

TEST(an_allocation_waits_for_a_collective_on_a_peer_that_xla_has_enabled) {
  CUcontext peer;
  int32_t *numbers = join_ranks(3, -10);
  void *elsewhere = standin->stream_create(1);
  standin->act_as_xla(true);
  assert_succeeds(cuStreamGetCtx(elsewhere, &peer));
  assert_succeeds(cuCtxEnablePeerAccess(peer, 0));
  standin->act_as_xla(false);
  assert_succeeds(ncclAllReduce(numbers, numbers, 1, NCCL_INT32, NCCL_SUM, ranks[0], elsewhere));

  background waiter;
  start(&waiter, allocate);
  standin->await_blocked(1);
  assert_succeeds(
      ncclAllReduce(numbers + 1, numbers + 1, 1, NCCL_INT32, NCCL_SUM, ranks[1], the.second));
  assert_succeeds(finish(&waiter));
  assert_succeeds(gpu_free(allocated));
  standin->stream_destroy(elsewhere);
}

TEST(collectives_that_wait_for_each_other_are_a_deadlock) {
  int32_t *numbers = join_ranks(1, 2);
  void *streams[] = {the.first, the.second};
  for (int rank = 0; rank < 2; rank++) {
    assert_succeeds(ncclRecv(numbers + rank, 1, NCCL_INT32, !rank, ranks[rank], streams[rank]));
    assert_succeeds(ncclSend(numbers + rank, 1, NCCL_INT32, !rank, ranks[rank], streams[rank]));
  }
  SET(watchdog_ms, 10);
  assert_int_equal(wait_for_first(), GPU_LAUNCH_TIMEOUT);
  assert_caught(STANDIN_DEADLOCK);
}

int check_under_xla(void) {
  const struct CMUnitTest tests[] = {
      CHECK(xla_is_excused_ferrys_own_rules),
      CHECK(only_xla_may_copy_memory_onto_itself),
      CHECK(what_xla_makes_is_borrowed_and_neither_counted_nor_failed),
      CHECK(ferry_must_leave_the_context_that_xla_chose),
      CHECK(virtual_memory_is_usable_only_while_it_is_mapped),
      CHECK(a_collective_holds_its_stream_until_every_rank_has_joined),
      CHECK(an_allocation_waits_for_a_collective_on_a_peer_that_xla_has_enabled),
      CHECK(collectives_that_wait_for_each_other_are_a_deadlock),
  };
  return cmocka_run_group_tests_name("under_xla", tests, NULL, NULL);
}
