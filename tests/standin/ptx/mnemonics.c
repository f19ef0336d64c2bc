// Finds the form that a mnemonic such as cvt.rn.f16.f32 belongs to, and what its words mean.
#include <fenv.h>

#include "standin/ptx/parser.h"

#define MAX_MODIFIERS 8

#define MASK(bits) (UINT64_MAX >> (64 - (bits)))
#define UNSIGNED(name, bits, parts)                                                                \
  { name, bits, parts, 0, MASK(bits), 0 }
#define SIGNED(name, bits, parts)                                                                  \
  { name, bits, parts, 0, MASK(bits), MASK(bits) / 2 + 1 }
#define FLOAT(name, bits, parts, fraction_bits)                                                    \
  { name, bits, parts, fraction_bits, MASK(bits), 0 }

static const data_type types[] = {
    UNSIGNED("pred", 1, 1),    UNSIGNED("b8", 8, 1),      UNSIGNED("b16", 16, 1),
    UNSIGNED("b32", 32, 1),    UNSIGNED("b64", 64, 1),    UNSIGNED("u8", 8, 1),
    UNSIGNED("u16", 16, 1),    UNSIGNED("u32", 32, 1),    UNSIGNED("u64", 64, 1),
    UNSIGNED("u16x2", 16, 2),  SIGNED("s8", 8, 1),        SIGNED("s16", 16, 1),
    SIGNED("s32", 32, 1),      SIGNED("s64", 64, 1),      SIGNED("s16x2", 16, 2),
    FLOAT("f16", 16, 1, 10),   FLOAT("f16x2", 16, 2, 10), FLOAT("bf16", 16, 1, 7),
    FLOAT("bf16x2", 16, 2, 7), FLOAT("f32", 32, 1, 23),   FLOAT("f64", 64, 1, 52),
    FLOAT("e4m3x2", 8, 2, 3),  FLOAT("e5m2x2", 8, 2, 2),
};

typedef enum setting {
  FLAG,
  ROUNDING,
  COMPARISON,
  VARIANT,
  SPACE,
  VECTOR_LENGTH
} setting;

// A modifier that a form allows and that is not here changes nothing, as with a hint to a cache.
static const struct meaning {
  const char *words;
  setting setting;
  int value;
} meanings[] = {
    {"ftz", FLAG, FLAG_FLUSH},
    {"sat", FLAG, FLAG_SATURATE},
    {"satfinite", FLAG, FLAG_FINITE},
    {"relu", FLAG, FLAG_RELU},
    {"NaN", FLAG, FLAG_KEEP_NAN},
    {"rni|rzi|rmi|rpi", FLAG, FLAG_INTEGRAL},
    {"cc", FLAG, FLAG_CARRY_OUT},
    {"wrap", FLAG, FLAG_WRAP},
    {"trans", FLAG, FLAG_TRANSPOSE},
    {"rz|rzi", ROUNDING, FE_TOWARDZERO},
    {"rm|rmi", ROUNDING, FE_DOWNWARD},
    {"rp|rpi", ROUNDING, FE_UPWARD},
    {"lt|le|ne|lo|ls|ltu|leu|neu|num", COMPARISON, LESS},
    {"eq|le|ge|ls|hs|equ|leu|geu|num", COMPARISON, EQUAL},
    {"gt|ge|ne|hi|hs|gtu|geu|neu|num", COMPARISON, GREATER},
    {"equ|neu|ltu|leu|gtu|geu|nan", COMPARISON, UNORDERED},
    {"and", VARIANT, VARIANT_AND},
    {"or", VARIANT, VARIANT_OR},
    {"xor", VARIANT, VARIANT_XOR},
    {"add", VARIANT, VARIANT_ADD},
    {"min", VARIANT, VARIANT_MIN},
    {"max", VARIANT, VARIANT_MAX},
    {"inc", VARIANT, VARIANT_INCREMENT},
    {"dec", VARIANT, VARIANT_DECREMENT},
    {"exch", VARIANT, VARIANT_EXCHANGE},
    {"cas", VARIANT, VARIANT_COMPARE_AND_SWAP},
    {"up", VARIANT, VARIANT_UP},
    {"down", VARIANT, VARIANT_DOWN},
    {"bfly", VARIANT, VARIANT_BUTTERFLY},
    {"all", VARIANT, VARIANT_ALL},
    {"any", VARIANT, VARIANT_ANY},
    {"uni", VARIANT, VARIANT_UNIFORM},
    {"global|const", SPACE, SPACE_GLOBAL},
    {"shared|shared::cta", SPACE, SPACE_SHARED},
    {"local", SPACE, SPACE_LOCAL},
    {"param|param::entry|param::func", SPACE, SPACE_PARAMETER},
    {"v2|x2", VECTOR_LENGTH, 2},
    {"v4|x4", VECTOR_LENGTH, 4},
};

typedef struct words {
  token opcode;
  token modifiers[MAX_MODIFIERS];
  token types[2];
  unsigned modifier_count;
  unsigned type_count;
} words;

const data_type *ptx_find_type(token name) {
  for (size_t i = 0; i < COUNT_OF(types); i++) {
    if (is_word(name, types[i].name)) {
      return &types[i];
    }
  }
  return NULL;
}

static bool ends_group(char c) {
  return c == '\0' || c == ' ' || c == '?';
}

static bool group_has(const char *group, token word) {
  for (const char *at = group;; at++) {
    const char *begin = at;
    while (*at != '|' && !ends_group(*at)) {
      at++;
    }
    if (*begin == word.text[0] && is_same(word, (token){begin, (size_t)(at - begin)})) {
      return true;
    }
    if (*at != '|') {
      return false;
    }
  }
}

static const char *next_group(const char *group) {
  const char *end = group + strcspn(group, " ");
  return end + (*end == ' ');
}

static bool has_types(const form *candidate, const words *given) {
  const char *group = candidate->types;
  for (unsigned i = 0; i < given->type_count; i++, group = next_group(group)) {
    if (!group_has(group, given->types[i])) {
      return false;
    }
  }
  return *group == '\0';
}

// Adds to `known` a bit for each of the given modifiers that the form has.
static bool has_modifiers(const form *candidate, const words *given, unsigned *known) {
  bool fits = true;
  unsigned found = 0;
  for (const char *group = next_group(candidate->mnemonic); *group != '\0';
       group = next_group(group)) {
    unsigned count = 0;
    for (unsigned i = 0; i < given->modifier_count; i++) {
      if (group_has(group, given->modifiers[i])) {
        found |= 1U << i;
        count++;
      }
    }
    fits = fits && (count == 1 || (count == 0 && group[strcspn(group, " ?")] == '?'));
  }
  *known |= found;
  return fits && found == (1U << given->modifier_count) - 1;
}

static const form *find_form(parser *self, const words *given) {
  static const form *const tables[] = {
      ptx_bit_forms,     ptx_integer_forms,    ptx_comparison_forms,
      ptx_float_forms,   ptx_conversion_forms, ptx_memory_forms,
      ptx_control_forms, ptx_barrier_forms,    ptx_warp_forms};
  bool is_opcode_known = false;
  unsigned known = 0;
  for (size_t i = 0; i < COUNT_OF(tables); i++) {
    for (const form *candidate = tables[i]; candidate->mnemonic != NULL; candidate++) {
      if (group_has(candidate->mnemonic, given->opcode)) {
        is_opcode_known = true;
        if (has_modifiers(candidate, given, &known) && has_types(candidate, given)) {
          return candidate;
        }
      }
    }
  }
  if (!is_opcode_known) {
    ptx_refuse(self, "unknown opcode %.*s", SPELLING(given->opcode));
  }
  for (unsigned i = 0; i < given->modifier_count; i++) {
    if ((known >> i & 1) == 0) {
      ptx_refuse(self, "unknown modifier .%.*s", SPELLING(given->modifiers[i]));
    }
  }
  ptx_refuse(self, "%.*s does not take these modifiers and types", SPELLING(given->opcode));
}

static token word_at(const char *at, const char *end) {
  const char *dot = memchr(at, '.', (size_t)(end - at));
  return (token){at, (size_t)((dot != NULL ? dot : end) - at)};
}

static words split(parser *self, token mnemonic) {
  const char *end = mnemonic.text + mnemonic.length;
  words given = {.opcode = word_at(mnemonic.text, end)};
  for (const char *at = mnemonic.text + given.opcode.length + 1; at <= end;) {
    token word = word_at(at, end);
    if (given.type_count < COUNT_OF(given.types) && ptx_find_type(word) != NULL) {
      given.types[given.type_count++] = word;
    } else if (given.modifier_count < MAX_MODIFIERS) {
      given.modifiers[given.modifier_count++] = word;
    } else {
      ptx_refuse(self, "there are too many modifiers");
    }
    at += word.length + 1;
  }
  return given;
}

static void apply(const struct meaning *meaning, instruction *op) {
  switch (meaning->setting) {
  case FLAG:
    op->flags |= (unsigned)meaning->value;
    break;
  case ROUNDING:
    op->rounding = meaning->value;
    break;
  case COMPARISON:
    op->comparison |= (unsigned)meaning->value;
    break;
  case VARIANT:
    op->variant = (variant)meaning->value;
    break;
  case SPACE:
    op->space = (state_space)meaning->value;
    break;
  case VECTOR_LENGTH:
    op->vector_length = (unsigned)meaning->value;
    break;
  }
}

instruction ptx_decode_mnemonic(parser *self, token mnemonic) {
  for (uint32_t i = 0; i < self->decoded.count; i++) {
    if (is_same(self->decoded.items[i].mnemonic, mnemonic)) {
      return self->decoded.items[i].op;
    }
  }
  words given = split(self, mnemonic);
  instruction op = {.form = find_form(self, &given), .rounding = FE_TONEAREST, .vector_length = 1};
  op.type = given.type_count > 0 ? ptx_find_type(given.types[0]) : &types[0];
  op.source_type = given.type_count > 1 ? ptx_find_type(given.types[1]) : op.type;
  for (unsigned i = 0; i < given.modifier_count; i++) {
    for (size_t j = 0; j < COUNT_OF(meanings); j++) {
      if (group_has(meanings[j].words, given.modifiers[i])) {
        apply(&meanings[j], &op);
      }
    }
  }
  APPEND(self->decoded) = (decoded_mnemonic){mnemonic, op};
  return op;
}
