// Serves a program's stablehlo.send and stablehlo.recv with a C function.
//
//   pjrt_channels PLUGIN
//
// It needs a plugin that has host transfers, such as XLA's for CUDA or ROCm. The CPU plugin has
// none.
#include <inttypes.h>
#include <string.h>

#include <ferry/ferry.h>
#include <ferry/pjrt.h>

#include "check.h"

enum {
  LENGTH = 4 // As in the program's types.
};

// Sends its argument to the host, and gives what it receives in answer.
static const char program[] =
    "!vector = tensor<4xi32>\n"
    "!order = !stablehlo.token\n"
    "module {\n"
    "  func.func @main(%x: !vector) -> !vector {\n"
    "    %start = stablehlo.after_all : !order\n"
    "    %sent = \"stablehlo.send\"(%x, %start) {\n"
    "      channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>,\n"
    "      is_host_transfer = true\n"
    "    } : (!vector, !order) -> !order\n"
    "    %answer:2 = \"stablehlo.recv\"(%sent) {\n"
    "      channel_handle = #stablehlo.channel_handle<handle = 2, type = 3>,\n"
    "      is_host_transfer = true\n"
    "    } : (!order) -> (!vector, !order)\n"
    "    return %answer#0 : !vector\n"
    "  }\n"
    "}\n";

static ferry_error *running_totals(void *context, ferry_call *call) {
  (void)context;
  const int32_t *values = call->operands[0].data;
  int32_t *totals = call->results[0].data;
  for (int32_t i = 0, total = 0; i < LENGTH; i++) {
    totals[i] = total += values[i];
  }
  return NULL;
}

static ferry_error *run(ferry_pjrt_executable *executable, int32_t *values) {
  const ferry_shape *vector = ferry_shape_child(ferry_pjrt_executable_result_shape(executable), 0);
  ferry_call_site_options site = {.struct_size = sizeof site,
                                  .function = "running_totals",
                                  .operand_shape = vector,
                                  .result_shape = vector};
  const ferry_channels_options *channels =
      &(ferry_channels_options){.struct_size = sizeof *channels,
                                .site = &site,
                                .operand_ids = (int64_t[]){1},
                                .result_ids = (int64_t[]){2}};
  ferry_pjrt_execute_options options = {
      .struct_size = sizeof options, .channels = &channels, .channels_count = 1};
  ferry_view view = {values, FERRY_TYPE_S32, 1, ferry_shape_dims(vector), NULL};
  ferry_pjrt_argument argument = {.leaves = &view, .leaf_count = 1};
  ferry_pjrt_execution *execution;
  check(ferry_pjrt_execution_start(executable, &argument, 1, &options, &execution));

  ferry_buffer *result = NULL;
  ferry_error *error = ferry_pjrt_execution_take_results(execution, &result, 1);
  ferry_pjrt_execution_release(execution);
  if (error == NULL) {
    error = ferry_buffer_download(result, NULL, &view, 1, NULL);
  }
  ferry_buffer_release(result);
  return error;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    (void)fprintf(stderr, "usage: %s PLUGIN\n", argv[0]);
    return EXIT_FAILURE;
  }
  ferry_pjrt_client *client;
  check(ferry_pjrt_client_create(argv[1], NULL, &client));
  ferry_pjrt_compile_options one_replica = {.struct_size = sizeof one_replica, .replicas = 1};
  ferry_pjrt_executable *executable;
  check(ferry_pjrt_executable_compile(client, program, strlen(program), &one_replica, &executable));

  // With nothing to answer it, the program fails and says why. The next one is not affected.
  int32_t values[LENGTH] = {1, 1, 1, 1};
  ferry_error *unanswered = run(executable, values);
  printf("Before the function is registered: %s\n", ferry_error_message(unanswered));
  bool is_right = ferry_error_code(unanswered) == FERRY_NOT_FOUND;
  ferry_error_destroy(unanswered);

  ferry_function *function;
  ferry_function_options callback = {
      .struct_size = sizeof callback, .name = "running_totals", .callback = running_totals};
  check(ferry_function_register(&callback, &function));
  for (int round = 0; round < 3; round++) {
    check(run(executable, values));
    printf("%" PRId32 " %" PRId32 " %" PRId32 " %" PRId32 "\n", values[0], values[1], values[2],
           values[3]);
  }
  is_right &= memcmp(values, (int32_t[]){1, 4, 10, 20}, sizeof values) == 0;

  ferry_function_unregister(function);
  ferry_pjrt_executable_release(executable);
  check(ferry_pjrt_client_destroy(client));
  check(is_right ? NULL : ferry_error_create(FERRY_DATA_LOSS, "the program's answer is wrong"));
  return EXIT_SUCCESS;
}
