// Saved executables, whole and damaged, on the stand-in plugin.
//
// The plugin is made to save the input as its own bytes, so ferry seals whatever the fuzzer makes
// up, and to describe a program that it has loaded by those bytes. An input is therefore a
// `preamble` and then HLO. It is also tried as a saved executable, just as it is.
#include <string.h>

#include "base/numbers.h"
#include "ferry/ferry.h"
#include "ferry/pjrt.h"
#include "fuzz.h"
#include "pjrt/plugin/controls.h"

enum {
  NAME_BYTES = 8,   // The header begins with them.
  FRONT_BYTES = 32, // They cover the header, and each is damaged in turn.
};

typedef struct preamble {
  uint8_t format;       // It picks one of `formats`.
  uint8_t result_count; // What the plugin says, whatever the HLO does.
  uint8_t place[2];     // Where else the saved bytes are damaged.
  uint8_t flipped_bits;
} preamble;

static const char *const formats[] = {"hlo", "hlo_with_config", "mlir", ""};

typedef struct span {
  const uint8_t *data;
  size_t bytes;
} span;

static PJRT_Api standin, table;
static ferry_pjrt_client *client;
static ferry_pjrt_executable *compiled;
static span standins_own; // What the stand-in saved for `compiled`, and can load.

static span to_save;
static span loaded;
static size_t header_bytes;
static size_t loads, descriptions;

static preamble read_preamble(span payload) {
  preamble front = {0};
  memcpy(&front, payload.data, fy_min(payload.bytes, sizeof front));
  return front;
}

static void free_nothing(PJRT_SerializedExecutable *serialized) {
  (void)serialized;
}

static PJRT_Error *save(PJRT_Executable_Serialize_Args *args) {
  args->serialized_bytes = (const char *)to_save.data;
  args->serialized_bytes_size = to_save.bytes;
  args->serialized_executable_deleter = free_nothing;
  return NULL;
}

static PJRT_Error *load(PJRT_Executable_DeserializeAndLoad_Args *args) {
  loads++;
  loaded = (span){(const uint8_t *)args->serialized_executable, args->serialized_executable_size};
  args->serialized_executable = (const char *)standins_own.data;
  args->serialized_executable_size = standins_own.bytes;
  return standin.PJRT_Executable_DeserializeAndLoad(args);
}

static PJRT_Error *describe(PJRT_Executable_OptimizedProgram_Args *args) {
  PJRT_Program *program = args->program;
  program->format = formats[read_preamble(loaded).format % FY_COUNT_OF(formats)];
  program->format_size = strlen(program->format);
  size_t start = fy_min(loaded.bytes, sizeof(preamble));
  program->code_size = loaded.bytes - start;
  if (program->code != NULL) {
    memcpy(program->code, loaded.data + start, program->code_size);
    descriptions++;
  }
  return NULL;
}

static PJRT_Error *count_results(PJRT_Executable_NumOutputs_Args *args) {
  args->num_outputs = read_preamble(loaded).result_count;
  return NULL;
}

static PJRT_Error *note_standins_own(PJRT_Executable_Serialize_Args *args) {
  fuzz_check(standin.PJRT_Executable_Serialize(args) == NULL);
  void *copy = malloc(args->serialized_bytes_size);
  fuzz_check(copy != NULL);
  memcpy(copy, args->serialized_bytes, args->serialized_bytes_size);
  standins_own = (span){copy, args->serialized_bytes_size};
  return NULL;
}

// Each value is one leaf, and the text of them all says the same.
static void check_values(const ferry_shape *values) {
  fuzz_check(ferry_shape_type(values) == FERRY_TYPE_TUPLE && ferry_shape_tuple_count(values) == 1);
  size_t length = ferry_shape_print(values, NULL, 0);
  char *text = malloc(length + 1);
  fuzz_check(text != NULL && ferry_shape_print(values, text, length + 1) == length);
  ferry_shape *parsed;
  fuzz_check(ferry_shape_parse(text, length, &parsed) == NULL && ferry_shape_equal(parsed, values));
  ferry_shape_release(parsed);
  free(text);
}

// Gives the outcome's code, having checked the executable or the error and that nothing is left.
// The copy is of exactly that size, so that AddressSanitizer sees a read past its end.
static ferry_code deserialize(const uint8_t *data, size_t bytes, const span *expected_payload) {
  uint8_t *copy = malloc(fy_max(bytes, 1));
  fuzz_check(copy != NULL);
  memcpy(copy, data, bytes);
  long objects = plugin_get_controls()->live_objects;
  loads = descriptions = 0;

  ferry_pjrt_executable *executable = NULL;
  ferry_error *error = ferry_pjrt_executable_deserialize(client, copy, bytes, &executable);
  ferry_code code = error ? ferry_error_code(error) : FERRY_OK;
  fuzz_check((error == NULL) == (executable != NULL) && loads <= 1 && descriptions == loads);
  if (expected_payload != NULL) {
    fuzz_check(loads == 1 && loaded.bytes == expected_payload->bytes);
    fuzz_check(memcmp(loaded.data, expected_payload->data, loaded.bytes) == 0);
  }
  if (error != NULL) {
    fuzz_check(strstr(ferry_error_message(error), "deserializing an executable: ") != NULL);
  } else {
    const ferry_shape *results = ferry_pjrt_executable_result_shape(executable);
    fuzz_check(loads == 1 && ferry_shape_leaf_count(results) == read_preamble(loaded).result_count);
    check_values(results);
    check_values(ferry_pjrt_executable_parameter_shape(executable));
  }
  ferry_error_destroy(error);
  ferry_pjrt_executable_release(executable);
  fuzz_check(plugin_get_controls()->live_objects == objects);
  free(copy);
  return code;
}

// Only a whole header that begins with ferry's name says that ferry saved the bytes.
static void check_refused(const uint8_t *data, size_t bytes, size_t first_damaged) {
  bool is_ferrys = first_damaged >= NAME_BYTES && bytes >= header_bytes;
  fuzz_check(deserialize(data, bytes, NULL) ==
             (is_ferrys ? FERRY_DATA_LOSS : FERRY_INVALID_ARGUMENT));
  fuzz_check(loads == 0);
}

// Cuts the bytes short at `place`, and then changes the one that is there.
static void damage_at(uint8_t *saved, size_t bytes, size_t place, uint8_t flipped_bits) {
  check_refused(saved, place, place);
  saved[place] ^= flipped_bits;
  check_refused(saved, bytes, place);
  saved[place] ^= flipped_bits;
}

static void damage(uint8_t *saved, size_t bytes, preamble how) {
  uint8_t flipped_bits = how.flipped_bits ? how.flipped_bits : 0xFF;
  for (size_t place = 0; place < fy_min(bytes, FRONT_BYTES); place++) {
    damage_at(saved, bytes, place, flipped_bits);
  }
  size_t place = (size_t)(how.place[0] | how.place[1] << 8) % bytes;
  damage_at(saved, bytes, place, flipped_bits);
  damage_at(saved, bytes, bytes - 1, flipped_bits);

  // One byte more, and one byte less, anywhere after the name.
  place = fy_max(place, NAME_BYTES);
  uint8_t *edited = malloc(bytes + 1);
  fuzz_check(edited != NULL);
  memcpy(edited, saved, bytes);
  edited[bytes] = how.flipped_bits;
  check_refused(edited, bytes + 1, bytes);
  memcpy(edited + place + 1, saved + place, bytes - place);
  check_refused(edited, bytes + 1, place);
  memcpy(edited + place, saved + place + 1, bytes - place - 1);
  check_refused(edited, bytes - 1, place);
  free(edited);
}

// Gives the code of loading the payload, which has to reach the plugin as it was saved.
static ferry_code save_and_load(span payload) {
  void *saved;
  size_t bytes;
  to_save = payload;
  fuzz_check(ferry_pjrt_executable_serialize(compiled, &saved, &bytes) == NULL);
  header_bytes = bytes - payload.bytes;
  ferry_code code = deserialize(saved, bytes, &payload);
  damage(saved, bytes, read_preamble(payload));
  free(saved);
  return code;
}

static void set_up(void) {
  standin = table = *plugin_get_controls()->api;
  plugin_get_controls()->api = &table;
  fuzz_check(ferry_pjrt_client_create(STANDIN_PLUGIN, NULL, &client) == NULL);
  const char text[] = "tensor<4xi32>";
  fuzz_check(ferry_pjrt_executable_compile(client, text, strlen(text), NULL, &compiled) == NULL);

  void *saved;
  size_t bytes;
  table.PJRT_Executable_Serialize = note_standins_own;
  fuzz_check(ferry_pjrt_executable_serialize(compiled, &saved, &bytes) == NULL);
  free(saved);
  table.PJRT_Executable_Serialize = save;
  table.PJRT_Executable_DeserializeAndLoad = load;
  table.PJRT_Executable_OptimizedProgram = describe;
  table.PJRT_Executable_NumOutputs = count_results;

  // If this program with one f32[] for its result were refused, so would be all that follow.
  static const uint8_t sound[] = {0, 1, 0, 0, 0, 0x22, 4, 0x12, 2, 0x10, FERRY_TYPE_F32};
  fuzz_check(save_and_load((span){sound, sizeof sound}) == FERRY_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (client == NULL) {
    set_up();
  }
  // A seal that holds is never reported as damage, whatever is wrong behind it.
  fuzz_check(save_and_load((span){data, size}) != FERRY_DATA_LOSS);

  ferry_code code = deserialize(data, size, NULL);
  fuzz_check(loads == 1 || code == FERRY_INVALID_ARGUMENT || code == FERRY_DATA_LOSS);
  return 0;
}
