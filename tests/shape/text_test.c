// What the golden files cannot say about parsing and printing: the messages, and the buffers.
#include <stdio.h>
#include <stdlib.h>

#include "shape/shape.h"
#include "shapes.h"

static void an_error_quotes_the_text_and_gives_the_position(void **state) {
  (void)state;
  ferry_error *error = try_parse("(f32[2], s8[3,x])");
  assert_string_equal(ferry_error_message(error),
                      "cannot parse the shape \"(f32[2], s8[3,x])\" at position 14: "
                      "expected a dimension, found \"x\"");
  ferry_error_destroy(error);
}

static void each_mistake_has_its_own_message(void **state) {
  (void)state;
  assert_refused("", "position 0", "expected an element type", "found the end of the text");
  assert_refused("f32", "position 3", "expected \"[\"");
  assert_refused("f32[2 3]", "position 6", "expected \",\" or \"]\", found \"3\"");
  assert_refused("f32[-1]", "position 4", "a dimension cannot be negative");
  assert_refused("f32[<=-1]", "position 6", "a dimension cannot be negative");
  assert_refused("f32[2] f32[2]", "position 7", "expected the end of the text, found \"f32\"");
  assert_refused("f32[2] /*/", "position 7", "a comment that is never closed");
  assert_refused("(f32[2];)", "position 7", "expected \",\" or \")\"");
  assert_refused("f32[2,3]{0}", "position 10", "names 1 of the axes, but the rank is 2");
  assert_refused("f32[2]{0,1}", "position 8", "too many axes");
  assert_refused("(u8[], f32[2,3]{1,1})", "position 7", "names axis 1 twice");
  assert_refused("f32[2,3]{1,2}", "position 0", "names axis 2, but the rank is 2");
  assert_refused("f32[]{0}", "position 6", "a scalar has no axes");
  assert_refused("s4[2]{0:S(1)E(4)}", "position 12", "in that order");
  assert_refused("s4[2]{0:E(-4)}", "position 10", "an element size cannot be negative");
  assert_refused("token[2]", "position 0", "a token has no dimensions");
  assert_refused("token[]{:}", "position 7", "a token has no layout");
  assert_refused("tuple[]", "position 0", "parentheses");
}

static void a_near_miss_gets_the_right_spelling(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"F32", "f32"},
      {"float32", "f32"},
      {"Float64", "f64"},
      {"fp16", "f16"},
      {"float", "f32"},
      {"double", "f64"},
      {"half", "f16"},
      {"bfloat16", "bf16"},
      {"int8", "s8"},
      {"int4", "s4"},
      {"int", "s32"},
      {"i32", "s32"},
      {"i16", "s16"},
      {"si64", "s64"},
      {"uint16", "u16"},
      {"ui8", "u8"},
      {"bool", "pred"},
      {"bool_", "pred"},
      {"boolean", "pred"},
      {"i1", "pred"},
      {"complex128", "c128"},
      {"TOKEN", "token"},
      {"f8E4M3FN", "f8e4m3fn"},
      {"float8_e4m3fn", "f8e4m3fn"},
      {"float8_e4m3b11fnuz", "f8e4m3b11fnuz"},
      {"float4_e2m1fn", "f4e2m1fn"},
      {"float6_e2m3fn", "f6e2m3fn"},
      {"f6E3M2FN", "f6e3m2fn"},
      {"float8_e5m3fnu", "f8e5m3fnu"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    char text[64];
    char advice[64];
    (void)snprintf(text, sizeof text, "(u8[], %s[2])", cases[i][0]);
    (void)snprintf(advice, sizeof advice, "\"%s\"; XLA spells it \"%s\"", cases[i][0], cases[i][1]);
    assert_refused(text, "position 7", advice);
  }
}

static void a_far_miss_gets_examples(void **state) {
  (void)state;
  assert_refused("float128[2]", "unknown element type \"float128\"", "look like pred");
  assert_refused("_[2]", "look like pred");
  assert_refused("a_name_that_is_longer_than_any_type_has[2]", "look like pred");
}

static void what_other_back_ends_use_is_refused_by_name(void **state) {
  (void)state;
  assert_refused("f32[8,128]{1,0:T(8,128)}", "position 15", "tiled layouts, T(...)");
  assert_refused("s4[8]{0:T(8)(2,1)E(4)}", "tiled layouts");
  assert_refused("f32[]{:T(128)}", "tiled layouts");
  assert_refused("f32[8]{0:D(C)}", "sparse layouts");
  assert_refused("f32[8]{0:L(4)}", "tail padding");
  assert_refused("f32[8]{0:#(u32)}", "index type");
  assert_refused("f32[8]{0:*(u32)}", "pointer type");
  assert_refused("f32[8]{0:SC(0:4)}", "split configuration");
  assert_refused("f32[8]{0:S(1)P(f32[8]{0})}", "position 13", "physical shape");
  assert_refused("f32[<=8]{0:M(4)}", "metadata prefix");
  assert_refused("f32[2,?]", "position 6", "unbounded dimensions (?)");
  assert_refused("opaque[]", "opaque shapes are not supported");
}

static void an_error_in_a_long_text_quotes_what_is_near(void **state) {
  (void)state;
  char text[2048];
  (void)snprintf(text, sizeof text, "(%1000s, oops[]%1000s", "u8[]", ")");
  ferry_error *error = try_parse(text);
  assert_in_range(strlen(ferry_error_message(error)), 100, 300);
  assert_fails(error, FERRY_INVALID_ARGUMENT, "shape ...\" ", "u8[], oops[]",
               "\"... at position 1003");
}

static void a_message_is_printable_whatever_the_text(void **state) {
  (void)state;
  ferry_shape *shape;
  assert_fails(ferry_shape_parse("u8[]\0", 5, &shape), FERRY_INVALID_ARGUMENT, "found \"\\x00\"");
  assert_refused("f32[\xe2\x89\xa4"
                 "3]\n",
                 "\"f32[\\xe2\\x89\\xa43]\\x0a\"", "found \"\\xe2\"");
}

static void spaces_and_comments_go_between_any_symbols(void **state) {
  (void)state;
  ferry_shape *shape = parse("\t(s4/**/[ <=2 ]// a\r\n{ 0 : E (4) S( /*/ */1 ) },u8[]{:}/***/)//");
  assert_prints(shape, "(s4[<=2]{0:E(4)S(1)}, u8[])");
  ferry_shape_release(shape);
}

// Each prefix is alone in a block of its own size, where AddressSanitizer sees a byte too many.
static void the_parser_reads_no_further_than_the_length(void **state) {
  (void)state;
  static const char text[] = "(s4[<=12,3]{0,1:E(4)S(1)}, /*a*/ token[] // b\n)";
  for (size_t length = 1; length < strlen(text); length++) {
    char *prefix = strndup(text, length);
    char *unterminated = realloc(prefix, length);
    ferry_shape *shape;
    assert_fails(ferry_shape_parse(unterminated, length, &shape), FERRY_INVALID_ARGUMENT,
                 "at position");
    free(unterminated);
  }
}

static void print_truncates_as_snprintf_does(void **state) {
  (void)state;
  static const char canonical[] = "(f32[<=10]{0}, ())";
  ferry_shape *shape = parse(canonical);
  assert_int_equal(ferry_shape_print(shape, NULL, 0), strlen(canonical));
  for (size_t capacity = 0; capacity <= sizeof canonical + 1; capacity++) {
    char text[sizeof canonical + 2];
    char expected[sizeof text];
    memset(text, '!', sizeof text);
    memset(expected, '!', sizeof expected);
    assert_int_equal(ferry_shape_print(shape, text, capacity),
                     snprintf(expected, capacity, "%s", canonical));
    assert_memory_equal(text, expected, sizeof text);
  }
  ferry_shape_release(shape);
}

static void a_brief_is_whole_or_ends_in_dots(void **state) {
  (void)state;
  const size_t room = sizeof(fy_brief) - 1;
  // One pair of parentheses adds two bytes, so the two seeds give every length between them.
  const char *seeds[] = {"u8[]", "u16[]"};
  for (size_t i = 0; i < 2; i++) {
    ferry_shape *shape = parse(seeds[i]);
    char text[sizeof(fy_brief) + 8];
    for (size_t length; (length = ferry_shape_print(shape, text, sizeof text)) < sizeof text;) {
      if (length > room) {
        memcpy(text + room - 3, "...", sizeof "...");
      }
      fy_brief brief = fy_shape_brief(shape);
      assert_string_equal(brief.text, text);
      shape = wrap(shape, 1);
    }
    ferry_shape_release(shape);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_error_quotes_the_text_and_gives_the_position),
      cmocka_unit_test(each_mistake_has_its_own_message),
      cmocka_unit_test(a_near_miss_gets_the_right_spelling),
      cmocka_unit_test(a_far_miss_gets_examples),
      cmocka_unit_test(what_other_back_ends_use_is_refused_by_name),
      cmocka_unit_test(an_error_in_a_long_text_quotes_what_is_near),
      cmocka_unit_test(a_message_is_printable_whatever_the_text),
      cmocka_unit_test(spaces_and_comments_go_between_any_symbols),
      cmocka_unit_test(the_parser_reads_no_further_than_the_length),
      cmocka_unit_test(print_truncates_as_snprintf_does),
      cmocka_unit_test(a_brief_is_whole_or_ends_in_dots),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
