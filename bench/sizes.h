// The sizes that a benchmark goes through.
#ifndef FERRY_BENCH_SIZES_H
#define FERRY_BENCH_SIZES_H

#include <stdbool.h>
#include <stddef.h>

enum {
  MAX_SIZES = 32,
};

typedef struct size_list {
  size_t count;
  size_t each[MAX_SIZES];
} size_list;

// Reads a list such as "4,64K,1MiB,2G". False if it is not one.
bool parse_sizes(const char *text, size_list *out_sizes);

// Those on the command line, or else the benchmark's usual ones, which must rise. A quick run, a
// stand-in and the host platform each cut the usual ones down to what is worth their time.
size_list choose_sizes(const size_t *usual, size_t count);

// For a benchmark that has no use for the sizes on the command line.
void note_ignored_sizes(void);

#endif
