// Shapes from and to their text, for tests that are about something else.
#ifndef FERRY_TESTS_SHAPE_SHAPES_H
#define FERRY_TESTS_SHAPE_SHAPES_H

#include "ferry/shape.h"
#include "support/check.h"

#define LIST(...) ((const int64_t[]){__VA_ARGS__})
#define OPTIONS(...) (&(ferry_array_options){sizeof(ferry_array_options), __VA_ARGS__})

static inline ferry_shape *parse(const char *text) {
  ferry_shape *shape;
  assert_ok(ferry_shape_parse(text, strlen(text), &shape));
  return shape;
}

// The error that `text` gets, if any. A refusal must leave the output alone.
static inline ferry_error *try_parse(const char *text) {
  ferry_shape *shape = NULL;
  ferry_error *error = ferry_shape_parse(text, strlen(text), &shape);
  assert_true((error == NULL) == (shape != NULL));
  ferry_shape_release(shape);
  return error;
}

#define assert_refused(text, ...) assert_fails(try_parse(text), FERRY_INVALID_ARGUMENT, __VA_ARGS__)

// Takes `child` and returns a tuple of one or two references to it.
static inline ferry_shape *wrap(ferry_shape *child, size_t count) {
  ferry_shape *tuple;
  assert_ok(ferry_shape_create_tuple((const ferry_shape *[]){child, child}, count, &tuple));
  ferry_shape_release(child);
  return tuple;
}

static inline void assert_prints(const ferry_shape *shape, const char *expected) {
  char text[512];
  size_t length = ferry_shape_print(shape, text, sizeof text);
  assert_string_equal(text, expected);
  assert_int_equal(length, strlen(expected));
}

#endif
