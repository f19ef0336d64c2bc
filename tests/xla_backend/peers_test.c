// The benchmark's peers, loaded as the benchmark loads them, do what their header says.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "peers.h"
#include "support/check.h"

static const xla_peers *peers;

static int load_peers(void **state) {
  (void)state;
  void *library = dlopen(FERRY_XLA_PEERS_PATH, RTLD_NOW | RTLD_LOCAL);
  peers = library != NULL ? dlsym(library, XLA_PEERS_SYMBOL) : NULL;
  if (peers == NULL) {
    print_error("%s\n", dlerror());
  }
  return peers == NULL;
}

static void test_transposes_on_one_thread_and_on_two(void **state) {
  (void)state;
  enum {
    ROWS = 1500,
    COLUMNS = 1001
  };
  static uint32_t input[ROWS][COLUMNS];
  static uint32_t output[COLUMNS][ROWS];
  for (uint32_t i = 0; i < ROWS * COLUMNS; i++) {
    input[i / COLUMNS][i % COLUMNS] = i;
  }
  for (int threads = 1; threads <= 2; threads++) {
    memset(output, 0, sizeof output);
    xla_peer_transpose *plan;
    assert_null(peers->transpose_create(sizeof(uint32_t), 2, (int64_t[]){ROWS, COLUMNS},
                                        (int64_t[]){1, 0}, threads, &plan));
    peers->transpose_execute(plan, input, output);
    peers->transpose_destroy(plan);
    for (uint32_t i = 0; i < ROWS * COLUMNS; i++) {
      assert_int_equal(output[i % COLUMNS][i / COLUMNS], i);
    }
  }
}

static long faults_of_this_thread(void) {
  struct rusage usage;
  assert_int_equal(getrusage(RUSAGE_THREAD, &usage), 0);
  return usage.ru_minflt;
}

// The thread that first writes a page takes its fault, which shows who did the work.
static void test_leaves_half_of_a_small_array_to_the_second_thread(void **state) {
  (void)state;
  enum {
    SIDE = 4096
  };
  static uint8_t input[SIDE][SIDE];
  memset(input, 1, sizeof input);
  void *output =
      mmap(NULL, sizeof input, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_ptr_not_equal(output, MAP_FAILED);
  (void)madvise(output, sizeof input, MADV_NOHUGEPAGE); // It fails only where there are none.
  xla_peer_transpose *plan;
  assert_null(peers->transpose_create(1, 2, (int64_t[]){SIDE, SIDE}, (int64_t[]){1, 0}, 2, &plan));
  long before = faults_of_this_thread();
  peers->transpose_execute(plan, input, output);
  long pages = (long)sizeof input / sysconf(_SC_PAGESIZE);
  assert_in_range(faults_of_this_thread() - before, pages / 4, pages * 3 / 4);
  peers->transpose_destroy(plan);
  munmap(output, sizeof input);
}

static void test_packs_the_first_element_into_the_low_bits(void **state) {
  (void)state;
  uint8_t packed[2];
  uint8_t elements[5];
  peers->pack(4, (uint8_t[]){1, 2, 0xFF}, 3, packed);
  assert_memory_equal(packed, ((uint8_t[]){0x21, 0x0F}), 2);
  peers->unpack(4, packed, 3, elements);
  assert_memory_equal(elements, ((uint8_t[]){1, 2, 0x0F}), 3);

  peers->pack(2, (uint8_t[]){0, 1, 2, 3, 2}, 5, packed);
  assert_memory_equal(packed, ((uint8_t[]){0xE4, 0x02}), 2);
  peers->unpack(2, packed, 5, elements);
  assert_memory_equal(elements, ((uint8_t[]){0, 1, 2, 3, 2}), 5);
}

static void test_transfers_a_tuple(void **state) {
  (void)state;
  const size_t leaf_bytes[] = {4, 4096, 3};
  xla_peer_transfer *transfer;
  assert_null(peers->transfer_create(XLA_PEER_MANAGER, "(f32[], (s32[32,32], u8[3]))", &transfer));
  size_t bytes;
  for (size_t leaf = 0; leaf < 3; leaf++) {
    void *source = peers->transfer_source(transfer, leaf, &bytes);
    assert_int_equal(bytes, leaf_bytes[leaf]);
    memset(source, (int)leaf + 1, bytes);
  }
  assert_null(peers->transfer_upload(transfer));
  assert_null(peers->transfer_download(transfer));
  for (size_t leaf = 0; leaf < 3; leaf++) {
    assert_memory_equal(peers->transfer_destination(transfer, leaf, &bytes),
                        peers->transfer_source(transfer, leaf, &bytes), leaf_bytes[leaf]);
  }
  peers->transfer_destroy(transfer);
}

static void test_transfers_an_array_with_either_client(void **state) {
  (void)state;
  for (xla_peer_route route = XLA_PEER_CLIENT; route <= XLA_PEER_CLIENT_ON_FERRY; route++) {
    xla_peer_transfer *transfer;
    assert_null(peers->transfer_create(route, "u4[2,<=3]{0,1:E(4)}", &transfer));
    size_t bytes;
    memcpy(peers->transfer_source(transfer, 0, &bytes), (uint8_t[]){1, 2, 3, 4, 5, 6}, 6);
    assert_null(peers->transfer_upload(transfer));
    assert_null(peers->transfer_download(transfer));
    assert_memory_equal(peers->transfer_destination(transfer, 0, &bytes), "\1\2\3\4\5\6", 6);
    int64_t count;
    assert_null(peers->transfer_count_elements(transfer, &count));
    assert_int_equal(count, 6);
    peers->transfer_destroy(transfer);
  }
}

static void test_bad_input_gets_a_message(void **state) {
  (void)state;
  xla_peer_transfer *transfer;
  assert_non_null(peers->transfer_create(XLA_PEER_MANAGER, "f32[", &transfer));
  assert_non_null(
      strstr(peers->transfer_create(XLA_PEER_MANAGER, "f32[<=3]", &transfer), "not static"));
  assert_non_null(strstr(peers->transfer_create(XLA_PEER_CLIENT, "()", &transfer), "not an array"));
  xla_peer_transpose *plan;
  assert_non_null(peers->transpose_create(4, 2, (int64_t[]){2, 2}, (int64_t[]){0, 0}, 1, &plan));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_transposes_on_one_thread_and_on_two),
      cmocka_unit_test(test_leaves_half_of_a_small_array_to_the_second_thread),
      cmocka_unit_test(test_packs_the_first_element_into_the_low_bits),
      cmocka_unit_test(test_transfers_a_tuple),
      cmocka_unit_test(test_transfers_an_array_with_either_client),
      cmocka_unit_test(test_bad_input_gets_a_message),
  };
  return cmocka_run_group_tests(tests, load_peers, NULL);
}
