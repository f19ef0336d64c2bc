// XLA's syntax for shapes. Spaces and C comments may stand between any two symbols.
//
//   shape  = "(" [shape {"," shape}] ")" | type "[" [dim {"," dim}] "]" [layout]
//   dim    = ["<="] number
//   layout = "{" [number {"," number}] [":" ["E(" number ")"] ["S(" number ")"]] "}"
#include "base/numbers.h"
#include "shape/build.h"
#include "shape/scan.h"
#include "shape/stack.h"
#include "shape/types.h"

// An error at the scanner's position.
#define REFUSE(in, ...) fy_scan_error(in, (in)->at, fy_error(FERRY_INVALID_ARGUMENT, __VA_ARGS__))

typedef struct leaf_parts {
  ferry_type type;
  int32_t rank;
  ferry_array_options options;
  int64_t dims[FERRY_MAX_RANK];
  int64_t minor_to_major[FERRY_MAX_RANK];
} leaf_parts;

typedef struct parser {
  fy_scanner in;
  fy_shape_stack stack;
  // Counted while parsing, so that a shape above the limits is refused before it is allocated.
  size_t tip_count;
  size_t tuple_count;
  leaf_parts leaf; // Kept here so that the frames of the recursion stay small.
} parser;

// The layout attributes that only XLA's other back ends have a use for.
static const struct {
  const char *symbol;
  const char *meaning;
} foreign_attributes[] = {
    {"T", "tiled layouts"},
    {"D", "sparse layouts"},
    {"L", "layouts with tail padding"},
    {"#", "layouts with an index type"},
    {"*", "layouts with a pointer type"},
    {"SC", "layouts with a split configuration"},
    {"P", "layouts with a physical shape"},
    {"M", "layouts with a metadata prefix"},
};

static ferry_error *expect(fy_scanner *in, char symbol, const char *expected) {
  return fy_scan_accept(in, symbol) ? NULL : fy_scan_unexpected(in, expected);
}

static FY_FAILURE ferry_error *refuse_type(const fy_scanner *in, size_t length) {
  if (length == 0) {
    return fy_scan_unexpected(in, "an element type or \"(\"");
  }
  if (fy_scan_at_word(in, "opaque")) {
    return REFUSE(in, "opaque shapes are not supported");
  }
  if (fy_scan_at_word(in, "tuple")) {
    return REFUSE(in, "a tuple is written in parentheses alone, as in (f32[2], s32[])");
  }
  ferry_type meant = fy_type_meant(in->at, length);
  if (meant != FERRY_TYPE_INVALID) {
    return REFUSE(in, "unknown element type %s; XLA spells it \"%s\"",
                  fy_scan_quote(in->at, length).text, ferry_type_name(meant));
  }
  return REFUSE(in, "unknown element type %s; XLA's look like pred, s8, u32, bf16, f32 and c64",
                fy_scan_quote(in->at, length).text);
}

static ferry_error *parse_type(fy_scanner *in, leaf_parts *leaf) {
  size_t length = fy_scan_word_length(in);
  leaf->type = fy_type_named(in->at, length);
  if (leaf->type == FERRY_TYPE_INVALID) {
    return refuse_type(in, length);
  }
  fy_scan_advance(in, length);
  return NULL;
}

static ferry_error *parse_dim(fy_scanner *in, leaf_parts *leaf) {
  if (leaf->rank == FERRY_MAX_RANK) {
    return REFUSE(in, "the rank is above the limit of %d", FERRY_MAX_RANK);
  }
  if (fy_scan_accept_pair(in, "<=")) {
    leaf->options.dynamic_axes |= UINT64_C(1) << leaf->rank;
  }
  if (fy_scan_peek(in) == '?') {
    return REFUSE(in, "unbounded dimensions (?) are not supported; give a bound, as in <=100");
  }
  return fy_scan_number(in, "a dimension", &leaf->dims[leaf->rank++]);
}

static ferry_error *parse_dims(fy_scanner *in, leaf_parts *leaf) {
  FY_TRY(expect(in, '[', "\"[\""));
  if (fy_scan_accept(in, ']')) {
    return NULL;
  }
  do {
    FY_TRY(parse_dim(in, leaf));
  } while (fy_scan_accept(in, ','));
  return expect(in, ']', "\",\" or \"]\"");
}

static ferry_error *parse_minor_to_major(fy_scanner *in, leaf_parts *leaf) {
  for (int32_t i = 0; i < leaf->rank; i++) {
    if (fy_scan_peek(in) == '}' || fy_scan_peek(in) == ':') {
      return REFUSE(in, "the layout names %d of the axes, but the rank is %d", i, leaf->rank);
    }
    if (i > 0) {
      FY_TRY(expect(in, ',', "\",\""));
    }
    FY_TRY(fy_scan_number(in, "an axis number", &leaf->minor_to_major[i]));
  }
  if (fy_scan_peek(in) == ',') {
    return REFUSE(in, "the layout names too many axes: the rank is %d", leaf->rank);
  }
  leaf->options.minor_to_major = leaf->minor_to_major;
  return NULL;
}

static ferry_error *parse_attribute(fy_scanner *in, const char *name, const char *what,
                                    int64_t *out_value) {
  if (!fy_scan_at_word(in, name)) {
    return NULL;
  }
  fy_scan_advance(in, 1);
  FY_TRY(expect(in, '(', "\"(\""));
  FY_TRY(fy_scan_number(in, what, out_value));
  return expect(in, ')', "\")\"");
}

static FY_FAILURE ferry_error *refuse_attribute(const fy_scanner *in) {
  for (size_t i = 0; i < FY_COUNT_OF(foreign_attributes); i++) {
    const char *symbol = foreign_attributes[i].symbol;
    if (fy_scan_word_length(in) > 0 ? fy_scan_at_word(in, symbol) : fy_scan_peek(in) == *symbol) {
      return REFUSE(in, "%s, %s(...), are not supported", foreign_attributes[i].meaning, symbol);
    }
  }
  return fy_scan_unexpected(in, "E(n), S(n) and \"}\", in that order");
}

static ferry_error *parse_layout(fy_scanner *in, leaf_parts *leaf) {
  FY_TRY(parse_minor_to_major(in, leaf));
  if (!fy_scan_accept(in, ':')) {
    // XLA refuses "{}" too.
    return leaf->rank == 0 ? fy_scan_unexpected(in, "\":\", since a scalar has no axes to order")
                           : expect(in, '}', "\":\" or \"}\"");
  }
  FY_TRY(parse_attribute(in, "E", "an element size", &leaf->options.element_bits));
  FY_TRY(parse_attribute(in, "S", "a memory space", &leaf->options.memory_space));
  return fy_scan_accept(in, '}') ? NULL : refuse_attribute(in);
}

static ferry_error *parse_parts(fy_scanner *in, leaf_parts *leaf) {
  leaf->rank = 0;
  leaf->options = (ferry_array_options){0};
  FY_TRY(parse_type(in, leaf));
  FY_TRY(parse_dims(in, leaf));
  if (leaf->type == FERRY_TYPE_TOKEN && fy_scan_peek(in) == '{') {
    return REFUSE(in, "a token has no layout");
  }
  return fy_scan_accept(in, '{') ? parse_layout(in, leaf) : NULL;
}

static ferry_error *count_tip(parser *state, const char *start) {
  if (++state->tip_count > FERRY_MAX_LEAVES) {
    return fy_scan_error(&state->in, start, fy_too_many_leaves());
  }
  return NULL;
}

static ferry_error *parse_leaf(parser *state) {
  const char *start = state->in.at;
  leaf_parts *parts = &state->leaf;
  FY_TRY(parse_parts(&state->in, parts));
  FY_TRY(count_tip(state, start));

  ferry_shape *leaf;
  ferry_error *error =
      fy_leaf_create(parts->type, parts->rank, parts->dims, &parts->options, &leaf);
  return error ? fy_scan_error(&state->in, start, error) : fy_stack_push(&state->stack, leaf);
}

// Pushes the shape that is next. `depth` tuples are open around it.
static ferry_error *parse_shape(parser *state, int32_t depth) {
  fy_scanner *in = &state->in;
  const char *start = in->at;
  if (!fy_scan_accept(in, '(')) {
    return parse_leaf(state);
  }
  if (depth == FERRY_MAX_TUPLE_DEPTH) {
    return fy_scan_error(in, start, fy_too_deep());
  }
  if (++state->tuple_count > FERRY_MAX_TUPLES) {
    return fy_scan_error(in, start, fy_too_many_tuples());
  }

  size_t count = 0;
  if (fy_scan_accept(in, ')')) {
    FY_TRY(count_tip(state, start));
  } else {
    do {
      FY_TRY(parse_shape(state, depth + 1));
      count++;
    } while (fy_scan_accept(in, ','));
    FY_TRY(expect(in, ')', "\",\" or \")\""));
  }
  ferry_error *error = fy_stack_fold(&state->stack, count);
  return error ? fy_scan_error(in, start, error) : NULL;
}

static ferry_error *parse_text(parser *state) {
  FY_TRY(parse_shape(state, 0));
  return state->in.at == state->in.end ? NULL
                                       : fy_scan_unexpected(&state->in, "the end of the text");
}

ferry_error *ferry_shape_parse(const char *text, size_t length, ferry_shape **out_shape) {
  FY_REQUIRE(text);
  FY_REQUIRE(out_shape);
  if (length > FERRY_MAX_SHAPE_TEXT_BYTES) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "%s: the shape text, %zu bytes, is above the limit of %d", __func__, length,
                    FERRY_MAX_SHAPE_TEXT_BYTES);
  }
  parser state;
  state.in = fy_scan_start(text, length);
  state.tip_count = 0;
  state.tuple_count = 0;
  fy_stack_init(&state.stack);
  return fy_stack_finish(&state.stack, parse_text(&state), out_shape);
}
