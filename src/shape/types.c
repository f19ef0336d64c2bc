#include "shape/types.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

enum {
  MAX_NAME_BYTES = 32
};

// An entry with no name is a number that ferry has no type for. XLA packs only widths that
// divide a byte, so a 6-bit float takes 8 bits.
static const struct {
  const char *name;
  uint8_t name_length;
  uint8_t bits;
} types[] = {
#define TYPE(id, name, bits) [FERRY_TYPE_##id] = {name, sizeof(name) - 1, bits}
    TYPE(PRED, "pred", 8),
    TYPE(S1, "s1", 1),
    TYPE(S2, "s2", 2),
    TYPE(S4, "s4", 4),
    TYPE(S8, "s8", 8),
    TYPE(S16, "s16", 16),
    TYPE(S32, "s32", 32),
    TYPE(S64, "s64", 64),
    TYPE(U1, "u1", 1),
    TYPE(U2, "u2", 2),
    TYPE(U4, "u4", 4),
    TYPE(U8, "u8", 8),
    TYPE(U16, "u16", 16),
    TYPE(U32, "u32", 32),
    TYPE(U64, "u64", 64),
    TYPE(F4E2M1FN, "f4e2m1fn", 4),
    TYPE(F6E2M3FN, "f6e2m3fn", 8),
    TYPE(F6E3M2FN, "f6e3m2fn", 8),
    TYPE(F8E3M4, "f8e3m4", 8),
    TYPE(F8E4M3, "f8e4m3", 8),
    TYPE(F8E4M3B11FNUZ, "f8e4m3b11fnuz", 8),
    TYPE(F8E4M3FN, "f8e4m3fn", 8),
    TYPE(F8E4M3FNUZ, "f8e4m3fnuz", 8),
    TYPE(F8E5M2, "f8e5m2", 8),
    TYPE(F8E5M2FNUZ, "f8e5m2fnuz", 8),
    TYPE(F8E5M3FNU, "f8e5m3fnu", 8),
    TYPE(F8E8M0FNU, "f8e8m0fnu", 8),
    TYPE(BF16, "bf16", 16),
    TYPE(F16, "f16", 16),
    TYPE(F32, "f32", 32),
    TYPE(F64, "f64", 64),
    TYPE(C64, "c64", 64),
    TYPE(C128, "c128", 128),
    TYPE(TOKEN, "token", 0),
    TYPE(TUPLE, "tuple", 0),
#undef TYPE
};

// Prefixes of other systems' type names, each with XLA's. The first that gives a type wins.
static const struct {
  const char *theirs;
  const char *ours;
} respellings[] = {
    {"", ""},         {"bool", "pred"}, {"boolean", "pred"}, {"i1", "pred"},  {"i", "s"},
    {"si", "s"},      {"int", "s"},     {"int", "s32"},      {"ui", "u"},     {"uint", "u"},
    {"fp", "f"},      {"float", "f"},   {"float", "f32"},    {"half", "f16"}, {"double", "f64"},
    {"bfloat", "bf"}, {"complex", "c"},
};

const char *ferry_type_name(ferry_type type) {
  return (size_t)type < FY_COUNT_OF(types) ? types[type].name : NULL;
}

int32_t ferry_type_bits(ferry_type type) {
  return (size_t)type < FY_COUNT_OF(types) ? types[type].bits : 0;
}

ferry_type fy_type_named(const char *name, size_t length) {
  for (size_t type = 0; length > 0 && type < FY_COUNT_OF(types); type++) {
    if (types[type].name_length == length && types[type].name[0] == name[0] &&
        memcmp(types[type].name, name, length) == 0 && type != FERRY_TYPE_TUPLE) {
      return (ferry_type)type;
    }
  }
  return FERRY_TYPE_INVALID;
}

// Lower case with no underscores. tolower would depend on the application's locale.
static void fold(const char *name, size_t length, char *folded) {
  for (size_t i = 0; i < length; i++) {
    if (name[i] != '_') {
      *folded++ = (char)(name[i] >= 'A' && name[i] <= 'Z' ? name[i] - 'A' + 'a' : name[i]);
    }
  }
  *folded = '\0';
}

ferry_type fy_type_meant(const char *name, size_t length) {
  if (length >= MAX_NAME_BYTES) {
    return FERRY_TYPE_INVALID;
  }
  char folded[MAX_NAME_BYTES];
  fold(name, length, folded);

  ferry_type type = FERRY_TYPE_INVALID;
  for (size_t i = 0; type == FERRY_TYPE_INVALID && i < FY_COUNT_OF(respellings); i++) {
    size_t prefix_length = strlen(respellings[i].theirs);
    if (strncmp(folded, respellings[i].theirs, prefix_length) == 0) {
      char guess[2 * MAX_NAME_BYTES];
      (void)snprintf(guess, sizeof guess, "%s%s", respellings[i].ours, folded + prefix_length);
      type = fy_type_named(guess, strlen(guess));
    }
  }
  return type;
}
