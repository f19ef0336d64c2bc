// A saved executable is the plugin's bytes behind a header with their length and hash. ferry checks
// those because a plugin accepts some truncated input, and would run damaged machine code.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "xla/hash.h"
#include "xla/pjrt/executable.h"

#define MAGIC "ferryex1"

typedef struct saved_header {
  char magic[sizeof MAGIC - 1];
  uint64_t payload_bytes;
  uint64_t payload_hash;
} saved_header;

static ferry_error *seal(const char *payload, size_t bytes, void **out_data, size_t *out_bytes) {
  saved_header *sealed = malloc(sizeof *sealed + bytes);
  if (sealed == NULL) {
    return fy_out_of_memory();
  }
  *sealed = (saved_header){.payload_bytes = bytes, .payload_hash = fy_hash_bytes(payload, bytes)};
  memcpy(sealed->magic, MAGIC, sizeof sealed->magic);
  memcpy(sealed + 1, payload, bytes);
  *out_data = sealed;
  *out_bytes = sizeof *sealed + bytes;
  return NULL;
}

ferry_error *ferry_pjrt_executable_serialize(const ferry_pjrt_executable *executable,
                                             void **out_data, size_t *out_bytes) {
  FY_REQUIRE(executable);
  FY_REQUIRE(out_data);
  FY_REQUIRE(out_bytes);
  FY_TRY(fy_client_check_process());
  PJRT_Executable_Serialize_Args saved = {.executable = executable->program};
  ferry_error *error = FY_PJRT_CALL(executable->client->api, PJRT_Executable_Serialize, &saved);
  if (error != NULL) {
    return fy_error_wrap(error, "serializing an executable");
  }
  error = seal(saved.serialized_bytes, saved.serialized_bytes_size, out_data, out_bytes);
  saved.serialized_executable_deleter(saved.serialized_executable);
  return error;
}

bool fy_is_saved_executable(const void *data, size_t bytes) {
  return bytes >= sizeof(saved_header) && memcmp(data, MAGIC, strlen(MAGIC)) == 0;
}

static ferry_error *check_seal(const char *data, size_t bytes) {
  saved_header sealed;
  if (!fy_is_saved_executable(data, bytes)) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "these %zu bytes lack the header that ferry_pjrt_executable_serialize writes",
                    bytes);
  }
  memcpy(&sealed, data, sizeof sealed);
  if (sealed.payload_bytes != bytes - sizeof sealed) {
    return fy_error(FERRY_DATA_LOSS, "%zu bytes follow the header, and %" PRIu64 " were saved",
                    bytes - sizeof sealed, sealed.payload_bytes);
  }
  if (sealed.payload_hash != fy_hash_bytes(data + sizeof sealed, sealed.payload_bytes)) {
    return fy_error(FERRY_DATA_LOSS, "the bytes do not match their checksum");
  }
  return NULL;
}

static ferry_error *load(ferry_pjrt_client *client, const char *data, size_t bytes,
                         ferry_pjrt_executable **out_executable) {
  FY_TRY(check_seal(data, bytes));
  PJRT_Executable_DeserializeAndLoad_Args request = {
      .client = client->handle,
      .serialized_executable = data + sizeof(saved_header),
      .serialized_executable_size = bytes - sizeof(saved_header)};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Executable_DeserializeAndLoad, &request));
  return fy_executable_adopt(client, request.loaded_executable, out_executable);
}

ferry_error *ferry_pjrt_executable_deserialize(ferry_pjrt_client *client, const void *data,
                                               size_t bytes,
                                               ferry_pjrt_executable **out_executable) {
  FY_REQUIRE(client);
  FY_REQUIRE(data);
  FY_REQUIRE(out_executable);
  FY_TRY(fy_client_check_process());
  ferry_error *error = load(client, data, bytes, out_executable);
  return error ? fy_error_wrap(error, "deserializing an executable") : NULL;
}
