// How the C examples deal with an error: they print it and exit.
#ifndef FERRY_EXAMPLES_CHECK_H
#define FERRY_EXAMPLES_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#include <ferry/error.h>

static inline void check(ferry_error *error) {
  if (error != NULL) {
    (void)fprintf(stderr, "error: %s\n", ferry_error_message(error));
    exit(EXIT_FAILURE);
  }
}

#endif
