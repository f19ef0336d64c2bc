// Stands in for libFuzzer's main: runs a target once on each file given.
#include <sys/stat.h>

#include "fuzz.h"

// The block is no larger than the input, so that AddressSanitizer sees a read past its end.
static void replay(const char *path) {
  (void)fprintf(stderr, "%s\n", path);
  FILE *file = fopen(path, "rb");
  struct stat status;
  fuzz_check(file != NULL && fstat(fileno(file), &status) == 0);
  size_t size = (size_t)status.st_size;
  uint8_t *data = malloc(size > 0 ? size : 1);
  fuzz_check(data != NULL && fread(data, 1, size, file) == size);
  (void)fclose(file);

  LLVMFuzzerTestOneInput(data, size);
  free(data);
}

int main(int argc, char **argv) {
  if (argc < 2) {
    (void)fprintf(stderr, "usage: %s INPUT...\n", argv[0]);
    return EXIT_FAILURE;
  }
  for (int i = 1; i < argc; i++) {
    replay(argv[i]);
  }
  return EXIT_SUCCESS;
}
