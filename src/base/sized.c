#include "base/sized.h"

#include <string.h>

#include "base/numbers.h"

// No struct will grow this large, so a larger size must be uninitialised.
enum {
  MAX_STRUCT_BYTES = 4096
};

static ferry_error *read_size(const char *type_name, const void *given, size_t *out_bytes) {
  memcpy(out_bytes, given, sizeof *out_bytes);
  if (*out_bytes < sizeof(size_t) || *out_bytes > MAX_STRUCT_BYTES) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s.struct_size is %zu; set it to sizeof(%s)",
                    type_name, *out_bytes, type_name);
  }
  return NULL;
}

ferry_error *fy_sized_read(const char *type_name, void *known, size_t known_bytes,
                           const void *given) {
  memset(known, 0, known_bytes);
  if (given == NULL) {
    return NULL;
  }
  size_t given_bytes;
  FY_TRY(read_size(type_name, given, &given_bytes));
  for (size_t offset = known_bytes; offset < given_bytes; offset++) {
    if (((const char *)given)[offset] != 0) {
      return fy_error(FERRY_UNIMPLEMENTED,
                      "%s sets a field at byte %zu that ferry %s does not have", type_name, offset,
                      FERRY_VERSION);
    }
  }
  memcpy(known, given, fy_min(known_bytes, given_bytes));
  return NULL;
}

ferry_error *fy_sized_write(const char *type_name, void *given, const void *known,
                            size_t known_bytes) {
  size_t given_bytes;
  FY_TRY(read_size(type_name, given, &given_bytes));
  memset(given, 0, given_bytes);
  memcpy(given, known, fy_min(known_bytes, given_bytes));
  memcpy(given, &given_bytes, sizeof given_bytes);
  return NULL;
}
