#include "shape/scan.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

enum {
  QUOTED_BYTES = 80,
  QUOTED_BYTES_BEFORE_ERROR = 60,
};

_Static_assert(sizeof(fy_quote) >= QUOTED_BYTES * (sizeof "\\xff" - 1) + sizeof "\"\"...",
               "a quote must fit even if every byte is escaped");

// <ctype.h> would depend on the application's locale.
static bool is_digit(char byte) {
  return byte >= '0' && byte <= '9';
}

static bool is_in_word(char byte) {
  return is_digit(byte) || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         byte == '_';
}

static bool is_space(char byte) {
  return byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r';
}

static size_t bytes_left(const fy_scanner *in) {
  return (size_t)(in->end - in->at);
}

static bool at_pair(const fy_scanner *in, const char pair[static 2]) {
  return bytes_left(in) >= 2 && in->at[0] == pair[0] && in->at[1] == pair[1];
}

// An unclosed comment is not skipped, so that the parser reports it as an unexpected symbol.
static bool skip_comment(fy_scanner *in) {
  if (at_pair(in, "//")) {
    while (in->at < in->end && *in->at != '\n' && *in->at != '\r') {
      in->at++;
    }
    return true;
  }
  if (!at_pair(in, "/*")) {
    return false;
  }
  for (const char *close = in->at + 2; in->end - close >= 2; close++) {
    if (close[0] == '*' && close[1] == '/') {
      in->at = close + 2;
      return true;
    }
  }
  return false;
}

void fy_scan_advance(fy_scanner *in, size_t length) {
  in->at += length;
  do {
    while (is_space(fy_scan_peek(in))) {
      in->at++;
    }
  } while (skip_comment(in));
}

fy_scanner fy_scan_start(const char *text, size_t length) {
  fy_scanner in = {.start = text, .at = text, .end = text + length};
  fy_scan_advance(&in, 0);
  return in;
}

bool fy_scan_accept_pair(fy_scanner *in, const char pair[static 2]) {
  bool is_next = at_pair(in, pair);
  if (is_next) {
    fy_scan_advance(in, 2);
  }
  return is_next;
}

size_t fy_scan_word_length(const fy_scanner *in) {
  size_t length = 0;
  while (length < bytes_left(in) && is_in_word(in->at[length])) {
    length++;
  }
  return length;
}

bool fy_scan_at_word(const fy_scanner *in, const char *word) {
  size_t length = strlen(word);
  return fy_scan_word_length(in) == length && memcmp(in->at, word, length) == 0;
}

ferry_error *fy_scan_number(fy_scanner *in, const char *what, int64_t *out_number) {
  int64_t number = 0;
  size_t length = 0;
  for (; length < bytes_left(in) && is_digit(in->at[length]); length++) {
    if (__builtin_mul_overflow(number, 10, &number) ||
        __builtin_add_overflow(number, in->at[length] - '0', &number)) {
      return fy_scan_error(
          in, in->at,
          fy_error(FERRY_INVALID_ARGUMENT, "%s is above the limit of %" PRId64, what, INT64_MAX));
    }
  }
  if (length == 0 && fy_scan_peek(in) == '-') {
    return fy_scan_error(in, in->at,
                         fy_error(FERRY_INVALID_ARGUMENT, "%s cannot be negative", what));
  }
  if (length == 0) {
    return fy_scan_unexpected(in, what);
  }
  fy_scan_advance(in, length);
  *out_number = number;
  return NULL;
}

fy_quote fy_scan_quote(const char *text, size_t length) {
  fy_quote quote;
  char *next = stpcpy(quote.text, "\"");
  for (size_t i = 0; i < fy_min(length, QUOTED_BYTES); i++) {
    if (text[i] >= ' ' && text[i] <= '~') {
      *next++ = text[i];
    } else {
      next += snprintf(next, sizeof "\\xff", "\\x%02x", (unsigned char)text[i]);
    }
  }
  stpcpy(next, length > QUOTED_BYTES ? "\"..." : "\"");
  return quote;
}

ferry_error *fy_scan_error(const fy_scanner *in, const char *where, ferry_error *cause) {
  size_t position = (size_t)(where - in->start);
  bool is_short = in->end - in->start <= QUOTED_BYTES;
  const char *first = where - (is_short ? position : fy_min(position, QUOTED_BYTES_BEFORE_ERROR));
  return fy_error_wrap(cause, "cannot parse the shape %s%s at position %zu",
                       first > in->start ? "..." : "",
                       fy_scan_quote(first, (size_t)(in->end - first)).text, position);
}

ferry_error *fy_scan_unexpected(const fy_scanner *in, const char *expected) {
  fy_quote next = fy_scan_quote(in->at, fy_min(fy_max(fy_scan_word_length(in), 1), bytes_left(in)));
  const char *found = next.text;
  if (bytes_left(in) == 0) {
    found = "the end of the text";
  } else if (at_pair(in, "/*")) {
    found = "a comment that is never closed";
  }
  return fy_scan_error(in, in->at,
                       fy_error(FERRY_INVALID_ARGUMENT, "expected %s, found %s", expected, found));
}
