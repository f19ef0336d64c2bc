// Finds the primes of the form n^2 + 1 with a compiled program, and no Python.
//
//   pjrt_loop PLUGIN
//
// The program loops over batches of n from an infeed. It works out n^2 + 1 on the device, has a C
// function keep the primes, and writes however many there are to an outfeed. It runs twice: as
// compiled, and again after a trip through its serialized form.
#include <inttypes.h>
#include <string.h>

#include <ferry/ferry.h>
#include <ferry/pjrt.h>

#include "check.h"

enum {
  BATCH = 8, // As in the program's types.
  BATCHES = 16,
};

static const char program[] =
    "!batch = tensor<8xi32>\n"
    "!count = tensor<1xi32>\n"
    "!order = !stablehlo.token\n"
    "module {\n"
    "  func.func private @read(%order: !order) -> (!order, !batch, tensor<i1>) {\n"
    "    %read:3 = stablehlo.custom_call @ferry_infeed_try_read(%order) {\n"
    "      api_version = 4 : i32, has_side_effect = true,\n"
    "      backend_config = {version = 1 : i64, feed = \"numbers\", shape = \"s32[8]\"}\n"
    "    } : (!order) -> (!order, !batch, tensor<i1>)\n"
    "    return %read#0, %read#1, %read#2 : !order, !batch, tensor<i1>\n"
    "  }\n"
    "  func.func @main(%offset: tensor<i32>) -> !count {\n"
    "    %offsets = stablehlo.broadcast %offset, sizes = [8] : (tensor<i32>) -> !batch\n"
    "    %none = stablehlo.constant dense<0> : !count\n"
    "    %start = stablehlo.after_all : !order\n"
    "    %first:3 = func.call @read(%start) : (!order) -> (!order, !batch, tensor<i1>)\n"
    "    %last:4 = stablehlo.while(%order = %first#0, %n = %first#1, %more = %first#2,\n"
    "                              %found = %none) : !order, !batch, tensor<i1>, !count\n"
    "    cond {\n"
    "      stablehlo.return %more : tensor<i1>\n"
    "    } do {\n"
    "      %squares = stablehlo.multiply %n, %n : !batch\n"
    "      %candidates = stablehlo.add %squares, %offsets : !batch\n"
    "      %primes:2 = stablehlo.custom_call @ferry_host_callback(%candidates) {\n"
    "        api_version = 4 : i32,\n"
    "        backend_config = {version = 1 : i64, function = \"keep_primes\",\n"
    "                          operands = \"s32[8]\", results = \"s32[<=8]\"}\n"
    "      } : (!batch) -> (!batch, !count)\n"
    "      %written = stablehlo.custom_call @ferry_outfeed_write(%order, %primes#0, %primes#1) {\n"
    "        api_version = 4 : i32, has_side_effect = true,\n"
    "        backend_config = {version = 1 : i64, feed = \"primes\", shape = \"s32[<=8]\"}\n"
    "      } : (!order, !batch, !count) -> !order\n"
    "      %total = stablehlo.add %found, %primes#1 : !count\n"
    "      %next:3 = func.call @read(%written) : (!order) -> (!order, !batch, tensor<i1>)\n"
    "      stablehlo.return %next#0, %next#1, %next#2, %total : !order, !batch, tensor<i1>, "
    "!count\n"
    "    }\n"
    "    return %last#3 : !count\n"
    "  }\n"
    "}\n";

static ferry_shape *batch_shape;
static ferry_shape *primes_shape;

static bool is_prime(int32_t number) {
  for (int32_t divisor = 2; divisor * divisor <= number; divisor++) {
    if (number % divisor == 0) {
      return false;
    }
  }
  return number > 1;
}

static ferry_error *keep_primes(void *context, ferry_call *call) {
  (void)context;
  const int32_t *candidates = call->operands[0].data;
  int32_t *primes = call->results[0].data;
  int64_t count = 0;
  for (int i = 0; i < BATCH; i++) {
    if (is_prime(candidates[i])) {
      primes[count++] = candidates[i];
    }
  }
  return ferry_call_resize_result(call, 0, &count);
}

static void put_numbers(ferry_infeed *numbers) {
  for (int32_t batch = 0; batch < BATCHES; batch++) {
    int32_t values[BATCH];
    for (int32_t i = 0; i < BATCH; i++) {
      values[i] = batch * BATCH + i;
    }
    ferry_view view = {values, FERRY_TYPE_S32, 1, ferry_shape_dims(batch_shape), NULL};
    check(ferry_infeed_put(numbers, NULL, &view, 1, FERRY_FOREVER, NULL));
  }
  ferry_infeed_close(numbers, NULL);
}

static void require(bool condition) {
  check(condition ? NULL : ferry_error_create(FERRY_DATA_LOSS, "the program's answer is wrong"));
}

// Prints each batch's primes, checks them against the host's own, and gives how many there were.
static int32_t take_primes(ferry_outfeed *primes) {
  int32_t total = 0;
  for (int32_t batch = 0; batch < BATCHES; batch++) {
    int32_t values[BATCH];
    int64_t live;
    ferry_view room = {values, FERRY_TYPE_S32, 1, ferry_shape_dims(primes_shape), NULL};
    check(ferry_outfeed_get(primes, &room, 1, &live, FERRY_FOREVER, NULL));
    int32_t seen = 0;
    for (int32_t n = batch * BATCH; n < (batch + 1) * BATCH; n++) {
      if (is_prime(n * n + 1)) {
        require(seen < live && values[seen] == n * n + 1);
        printf(" %" PRId32, values[seen++]);
      }
    }
    require(seen == live);
    total += seen;
  }
  return total;
}

static int32_t take_count(ferry_pjrt_execution *execution) {
  ferry_buffer *result;
  int32_t count;
  check(ferry_pjrt_execution_take_results(execution, &result, 1));
  check(ferry_buffer_download(
      result, NULL, &(ferry_view){&count, FERRY_TYPE_S32, 1, (int64_t[]){1}, NULL}, 1, NULL));
  ferry_buffer_release(result);
  ferry_pjrt_execution_release(execution);
  return count;
}

static void run(const char *title, ferry_pjrt_executable *executable, ferry_device *device) {
  ferry_infeed *numbers;
  ferry_infeed_options infeed = {
      .struct_size = sizeof infeed, .name = "numbers", .shape = batch_shape};
  check(ferry_infeed_create(device, &infeed, &numbers));
  ferry_outfeed *primes;
  ferry_outfeed_options outfeed = {.struct_size = sizeof outfeed, .name = "primes"};
  check(ferry_outfeed_create(device, &outfeed, &primes));
  check(ferry_outfeed_reserve(primes, primes_shape));

  ferry_view offset = {.data = &(int32_t){1}, .type = FERRY_TYPE_S32};
  ferry_pjrt_argument argument = {.leaves = &offset, .leaf_count = 1};
  // However the program ends, it closes these feeds, so no wait on them below can outlast it.
  ferry_pjrt_execute_options options = {.struct_size = sizeof options,
                                        .infeeds = &numbers,
                                        .infeed_count = 1,
                                        .outfeeds = &primes,
                                        .outfeed_count = 1,
                                        .close_on_success = 1};
  ferry_pjrt_execution *execution;
  check(ferry_pjrt_execution_start(executable, &argument, 1, &options, &execution));
  put_numbers(numbers);
  printf("%s:", title);
  int32_t count = take_primes(primes);
  printf(" (%" PRId32 " primes)\n", count);
  require(take_count(execution) == count);

  ferry_infeed_release(numbers);
  ferry_outfeed_release(primes);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    (void)fprintf(stderr, "usage: %s PLUGIN\n", argv[0]);
    return EXIT_FAILURE;
  }
  ferry_pjrt_client *client;
  check(ferry_pjrt_client_create(argv[1], NULL, &client));
  ferry_device *device = ferry_pjrt_client_device(client, 0);
  printf("Running on %s\n", ferry_device_name(device));
  check(ferry_shape_parse("s32[8]", strlen("s32[8]"), &batch_shape));
  check(ferry_shape_parse("s32[<=8]", strlen("s32[<=8]"), &primes_shape));

  ferry_function *function;
  ferry_function_options callback = {
      .struct_size = sizeof callback, .name = "keep_primes", .callback = keep_primes};
  check(ferry_function_register(&callback, &function));
  ferry_call_site_options site = {
      .struct_size = sizeof site, .operand_shape = batch_shape, .result_shape = primes_shape};
  check(ferry_calls_reserve(device, &site));

  ferry_pjrt_executable *executable;
  check(ferry_pjrt_executable_compile(client, program, strlen(program), NULL, &executable));
  run("Compiled", executable, device);

  void *saved;
  size_t saved_bytes;
  check(ferry_pjrt_executable_serialize(executable, &saved, &saved_bytes));
  ferry_pjrt_executable_release(executable);
  check(ferry_pjrt_executable_deserialize(client, saved, saved_bytes, &executable));
  free(saved);
  run("Reloaded", executable, device);

  ferry_pjrt_executable_release(executable);
  ferry_function_unregister(function);
  ferry_shape_release(batch_shape);
  ferry_shape_release(primes_shape);
  check(ferry_pjrt_client_destroy(client));
  return EXIT_SUCCESS;
}
