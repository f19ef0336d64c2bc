// XLA's canonical text for a shape.
#include <string.h>

#include "base/numbers.h"
#include "shape/shape.h"

// XLA marks every fifth child of a tuple with its index.
enum {
  INDEX_MARK_PERIOD = 5
};

typedef struct printer {
  char *text;
  size_t room;        // In `text`, not counting the terminator's byte.
  size_t length;      // Of all that was printed, whether or not it fitted.
  size_t stop_length; // Printing may stop past this length.
} printer;

static void put_char(printer *out, char character) {
  if (out->length < out->room) {
    out->text[out->length] = character;
  }
  out->length++;
}

static void put_text(printer *out, const char *text) {
  while (*text != '\0') {
    put_char(out, *text++);
  }
}

// No number in a shape is negative.
static void put_number(printer *out, int64_t number) {
  if (number >= 10) {
    put_number(out, number / 10);
  }
  put_char(out, (char)('0' + number % 10));
}

// The numbers whose bit is set in `bounds` get "<=".
static void put_list(printer *out, const int64_t *numbers, int32_t count, uint64_t bounds) {
  for (int32_t i = 0; i < count; i++) {
    put_text(out, i > 0 ? "," : "");
    put_text(out, bounds >> i & 1 ? "<=" : "");
    put_number(out, numbers[i]);
  }
}

static void put_attribute(printer *out, char name, int64_t value) {
  if (value != 0) {
    put_char(out, name);
    put_char(out, '(');
    put_number(out, value);
    put_char(out, ')');
  }
}

static void put_leaf(printer *out, const ferry_shape *leaf) {
  put_text(out, ferry_type_name(leaf->type));
  put_char(out, '[');
  put_list(out, leaf->dims, leaf->rank, leaf->dynamic_axes);
  put_char(out, ']');

  bool has_attributes = leaf->element_bits != 0 || leaf->memory_space != 0;
  if (leaf->rank > 0 || has_attributes) {
    put_char(out, '{');
    put_list(out, leaf->minor_to_major, leaf->rank, 0);
    put_text(out, has_attributes ? ":" : "");
    put_attribute(out, 'E', leaf->element_bits);
    put_attribute(out, 'S', leaf->memory_space);
    put_char(out, '}');
  }
}

static void put_separator(printer *out, size_t next_index) {
  put_text(out, ", ");
  if (next_index % INDEX_MARK_PERIOD == 0) {
    put_text(out, "/*index=");
    put_number(out, (int64_t)next_index);
    put_text(out, "*/");
  }
}

static void put_shape(printer *out, const ferry_shape *shape) {
  if (shape->type != FERRY_TYPE_TUPLE) {
    put_leaf(out, shape);
    return;
  }
  put_char(out, '(');
  for (size_t i = 0; i < shape->child_count && out->length <= out->stop_length; i++) {
    if (i > 0) {
      put_separator(out, i);
    }
    put_shape(out, shape->children[i]);
  }
  put_char(out, ')');
}

static size_t print(const ferry_shape *shape, char *text, size_t capacity, size_t stop_length) {
  bool has_room = text != NULL && capacity > 0;
  printer out = {.text = text, .room = has_room ? capacity - 1 : 0, .stop_length = stop_length};
  put_shape(&out, shape);
  if (has_room) {
    text[fy_min(out.length, out.room)] = '\0';
  }
  return out.length;
}

size_t ferry_shape_print(const ferry_shape *shape, char *text, size_t capacity) {
  return print(shape, text, capacity, SIZE_MAX);
}

fy_brief fy_shape_brief(const ferry_shape *shape) {
  static const char ellipsis[] = "...";
  fy_brief brief;
  if (print(shape, brief.text, sizeof brief.text, sizeof brief.text) >= sizeof brief.text) {
    memcpy(brief.text + sizeof brief.text - sizeof ellipsis, ellipsis, sizeof ellipsis);
  }
  return brief;
}
