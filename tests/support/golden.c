#include "support/golden.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/check.h"

typedef struct golden_run {
  golden_kind kind;
  golden_check_fn *check;
  void *context;
  size_t rows;
  size_t faults;
} golden_run;

static char *const *paths = (char *const[]){FERRY_TEST_DATA};
static int path_count = 1;

void golden_use_arguments(int argc, char **argv) {
  if (argc > 1) {
    paths = argv + 1;
    path_count = argc - 1;
  }
}

bool golden_differs(const golden_row *row, const char *format, ...) {
  print_error("%s:%zu: %.200s: ", row->path, row->line, row->columns[0]);
  va_list arguments;
  va_start(arguments, format);
  vprint_error(format, arguments);
  va_end(arguments);
  print_error("\n");
  return false;
}

// Returns the number of columns, which may be more than the row has room for.
static size_t split_columns(char *line, golden_row *row) {
  size_t count = 0;
  for (; line != NULL; count++) {
    char *column = strsep(&line, "\t");
    if (count < GOLDEN_BUFFER) {
      row->columns[count] = column;
    }
  }
  return count;
}

static void check_line(golden_run *run, golden_row *row, char *line) {
  line[strcspn(line, "\r\n")] = '\0';
  if (line[0] == '#' || line[0] == '\0') {
    return;
  }
  size_t count = split_columns(line, row);
  if (count == run->kind) {
    run->rows++;
    run->faults += !run->check(row, run->context);
  } else if (count != GOLDEN_REJECTED && count != GOLDEN_SHAPE && count != GOLDEN_BUFFER) {
    run->faults += !golden_differs(row, "no kind of row has %zu columns", count);
  }
}

static void report_unreadable(golden_run *run, const char *path) {
  print_error("cannot read %s: %s\n", path, strerror(errno));
  run->faults++;
}

static void check_file(golden_run *run, const char *path) {
  FILE *file = fopen(path, "r");
  if (file == NULL) {
    report_unreadable(run, path);
    return;
  }
  char *line = NULL;
  size_t capacity = 0;
  for (size_t number = 1; getline(&line, &capacity, file) >= 0; number++) {
    check_line(run, &(golden_row){.path = path, .line = number}, line);
  }
  if (ferror(file)) {
    report_unreadable(run, path);
  }
  free(line);
  (void)fclose(file);
}

static int is_tsv(const struct dirent *entry) {
  const char *extension = strrchr(entry->d_name, '.');
  return extension != NULL && strcmp(extension, ".tsv") == 0;
}

static void check_path(golden_run *run, const char *path) {
  struct dirent **entries;
  int count = scandir(path, &entries, is_tsv, alphasort);
  if (count < 0) {
    check_file(run, path);
    return;
  }
  for (int i = 0; i < count; i++) {
    char file_path[PATH_MAX];
    (void)snprintf(file_path, sizeof file_path, "%s/%s", path, entries[i]->d_name);
    check_file(run, file_path);
    free(entries[i]);
  }
  free(entries);
}

size_t golden_check_rows(golden_kind kind, golden_check_fn *check, void *context) {
  golden_run run = {.kind = kind, .check = check, .context = context};
  for (int i = 0; i < path_count; i++) {
    check_path(&run, paths[i]);
  }
  if (run.faults > 0) {
    fail_msg("%zu faults in %zu rows", run.faults, run.rows);
  }
  return run.rows;
}
