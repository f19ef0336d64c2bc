// A front end that has its own PJRT client, and adopts ferry for an infeed and a download.
//
//   pjrt_adopt PLUGIN
//
// It needs only ferry's installed headers and the plugin's pjrt_c_api.h. All its calls of ferry are
// in double_with_ferry. The rest is what any front end has already.
#include <dlfcn.h>
#include <inttypes.h>
#include <string.h>

#include <ferry/pjrt.h>
#include <pjrt_c_api.h>

#include "check.h"

// Reads up to eight numbers from an infeed, and gives them doubled as a dynamic result.
static char program[] =
    "!some = tensor<?xi32, #stablehlo.bounds<8>>\n"
    "func.func @main() -> !some {\n"
    "  %item:2 = stablehlo.custom_call @ferry_infeed_read() {\n"
    "    api_version = 4 : i32, has_side_effect = true,\n"
    "    backend_config = {version = 1 : i64, feed = \"numbers\", shape = \"s32[<=8]\"}\n"
    "  } : () -> (tensor<8xi32>, tensor<1xi32>)\n"
    "  %twice = stablehlo.add %item#0, %item#0 : tensor<8xi32>\n"
    "  %count = stablehlo.reshape %item#1 : (tensor<1xi32>) -> tensor<i32>\n"
    "  %live = stablehlo.set_dimension_size %twice, %count, dim = 0\n"
    "    : (tensor<8xi32>, tensor<i32>) -> !some\n"
    "  return %live : !some\n"
    "}\n";

static const PJRT_Api *api;

static void check_pjrt(PJRT_Error *error) {
  if (error != NULL) {
    PJRT_Error_Message_Args text = {.struct_size = sizeof text, .error = error};
    api->PJRT_Error_Message(&text);
    (void)fprintf(stderr, "error: %.*s\n", (int)text.message_size, text.message);
    exit(EXIT_FAILURE);
  }
}

// Calls the plugin with arguments that give nothing back.
#define CALL(function, ...)                                                                        \
  check_pjrt(                                                                                      \
      api->function(&(function##_Args){.struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__}))

static PJRT_Client *create_client(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  void *symbol = library ? dlsym(library, "GetPjrtApi") : NULL;
  if (symbol == NULL) {
    (void)fprintf(stderr, "error: %s\n", dlerror());
    exit(EXIT_FAILURE);
  }
  const PJRT_Api *(*get_api)(void);
  memcpy(&get_api, &symbol, sizeof get_api);
  api = get_api();
  CALL(PJRT_Plugin_Initialize, .extension_start = NULL);
  PJRT_Client_Create_Args create = {.struct_size = sizeof create};
  check_pjrt(api->PJRT_Client_Create(&create));
  return create.client;
}

// Compiles the program and launches it on the first device. The result may not be ready yet.
static PJRT_Buffer *compile_and_launch(PJRT_Client *client) {
  // An xla.CompileOptionsProto for one replica of one partition.
  static const char options[] = {3 << 3 | 2, 4, 4 << 3, 1, 5 << 3, 1};
  PJRT_Program source = {sizeof source, NULL, program, strlen(program), "mlir", strlen("mlir")};
  PJRT_Client_Compile_Args compile = {.struct_size = sizeof compile,
                                      .client = client,
                                      .program = &source,
                                      .compile_options = options,
                                      .compile_options_size = sizeof options};
  check_pjrt(api->PJRT_Client_Compile(&compile));
  PJRT_Buffer *result = NULL;
  CALL(PJRT_LoadedExecutable_Execute, .executable = compile.executable,
       .options = &(PJRT_ExecuteOptions){.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE},
       .argument_lists = (PJRT_Buffer *const *[]){NULL}, .num_devices = 1,
       .output_lists = (PJRT_Buffer * *[]){&result});
  CALL(PJRT_LoadedExecutable_Destroy, .executable = compile.executable);
  return result;
}

static void destroy_buffer(void *buffer) {
  CALL(PJRT_Buffer_Destroy, .buffer = buffer);
}

// Gives the number of elements that have come back in `room`.
static int64_t double_with_ferry(PJRT_Client *client, const ferry_view *numbers,
                                 const ferry_view *room) {
  ferry_pjrt_client *ferry;
  check(ferry_pjrt_client_adopt(api, client, NULL, &ferry));

  ferry_shape *shape;
  ferry_infeed *feed;
  check(ferry_shape_parse("s32[<=8]", strlen("s32[<=8]"), &shape));
  ferry_infeed_options options = {.struct_size = sizeof options, .name = "numbers", .padded = 1};
  check(ferry_infeed_create(ferry_pjrt_client_device(ferry, 0), &options, &feed));
  // A plugin may run the program inside its launch, so the item goes first.
  check(ferry_infeed_put(feed, shape, numbers, 1, FERRY_FOREVER, NULL));

  PJRT_Buffer *result = compile_and_launch(client);

  ferry_buffer *buffer;
  int64_t count;
  ferry_pjrt_wrap_options owner = {sizeof owner, destroy_buffer, result};
  check(ferry_pjrt_buffer_wrap(ferry, result, &owner, FERRY_FOREVER, NULL, &buffer));
  check(ferry_buffer_download(buffer, NULL, room, 1, &count));

  ferry_buffer_release(buffer);
  ferry_infeed_release(feed);
  ferry_shape_release(shape);
  check(ferry_pjrt_client_destroy(ferry));
  return count;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    (void)fprintf(stderr, "usage: %s PLUGIN\n", argv[0]);
    return EXIT_FAILURE;
  }
  PJRT_Client *client = create_client(argv[1]);
  int32_t doubled[8] = {0};
  ferry_view numbers = {(int32_t[]){1, 2, 3}, FERRY_TYPE_S32, 1, (int64_t[]){3}, NULL};
  ferry_view room = {doubled, FERRY_TYPE_S32, 1, (int64_t[]){8}, NULL};
  int64_t count = double_with_ferry(client, &numbers, &room);
  CALL(PJRT_Client_Destroy, .client = client);

  printf("Doubled:");
  for (int64_t i = 0; i < count; i++) {
    printf(" %" PRId32, doubled[i]);
  }
  printf("\n");
  bool is_right = count == 3 && memcmp(doubled, (int32_t[8]){2, 4, 6}, sizeof doubled) == 0;
  return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
