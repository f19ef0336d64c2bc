// Reads the golden files: tab-separated answers of real XLA.
#ifndef FERRY_TESTS_GOLDEN_H
#define FERRY_TESTS_GOLDEN_H

#include <stdbool.h>
#include <stddef.h>

// A row's kind shows in its number of columns, so a file may have any name.
typedef enum golden_kind {
  GOLDEN_REJECTED = 1, // A text that XLA refuses.
  GOLDEN_SHAPE = 3,    // A text, its canonical form and its sizes.
  GOLDEN_BUFFER = 6,   // A shape, live sizes, host bytes, device bytes, bit order and origin.
} golden_kind;

// Valid during one call of a golden_check_fn, which may cut the columns up in place.
typedef struct golden_row {
  const char *path;
  size_t line;
  char *columns[GOLDEN_BUFFER];
} golden_row;

// Returns whether ferry agrees with the row. Returning instead of asserting lets a run show every
// row that differs.
typedef bool golden_check_fn(golden_row *row, void *context);

// Takes the files and folders to read from a program's command line. With none, the files are those
// in tests/data. A folder stands for the .tsv files directly in it.
void golden_use_arguments(int argc, char **argv);

// Calls `check` on every row of `kind` and returns how many there were. Fails the running test if a
// row differs, a path cannot be read, or a row is of no known kind.
size_t golden_check_rows(golden_kind kind, golden_check_fn *check, void *context);

// Prints the row's place, its first column and the message. Returns false, for `check` to return.
__attribute__((format(printf, 2, 3))) bool golden_differs(const golden_row *row, const char *format,
                                                          ...);

#endif
