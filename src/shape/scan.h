// The words, numbers and punctuation of a shape's text, and errors that say where in it they are.
#ifndef FY_SHAPE_SCAN_H
#define FY_SHAPE_SCAN_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

// Between calls `at` is never on a space or a closed comment.
typedef struct fy_scanner {
  const char *start;
  const char *at;
  const char *end;
} fy_scanner;

fy_scanner fy_scan_start(const char *text, size_t length);

// Moves past `length` bytes, and the spaces and comments behind them.
void fy_scan_advance(fy_scanner *in, size_t length);

// The next byte, or zero at the end.
static inline char fy_scan_peek(const fy_scanner *in) {
  return (char)(in->at < in->end ? *in->at : '\0');
}

// Moves past `symbol` if it is next.
static inline bool fy_scan_accept(fy_scanner *in, char symbol) {
  bool is_next = fy_scan_peek(in) == symbol;
  if (is_next) {
    fy_scan_advance(in, 1);
  }
  return is_next;
}

// The same for a symbol of two bytes.
bool fy_scan_accept_pair(fy_scanner *in, const char pair[static 2]);

// The length of the run of letters, digits and underscores that is next.
size_t fy_scan_word_length(const fy_scanner *in);

// Whether that run is `word`.
bool fy_scan_at_word(const fy_scanner *in, const char *word);

// Reads decimal digits. `what` says in an error what the number was to be.
FERRY_CHECKED ferry_error *fy_scan_number(fy_scanner *in, const char *what, int64_t *out_number);

// A piece of the text for a message: short, in double quotes, and all printable ASCII.
typedef struct fy_quote {
  char text[352];
} fy_quote;

fy_quote fy_scan_quote(const char *text, size_t length);

// Takes `cause`, and prefixes its message with the position of `where` and the surrounding text.
FY_FAILURE ferry_error *fy_scan_error(const fy_scanner *in, const char *where, ferry_error *cause);

// An error which says that `expected` should be next, and what is there instead.
FY_FAILURE ferry_error *fy_scan_unexpected(const fy_scanner *in, const char *expected);

#endif
