// Any bytes can be read as an MLIR module, in text or in bytecode, with no error. A count is only
// reported for a module that names it, and text says the same behind a comment.
#include <string.h>

#include "fuzz.h"
#include "xla/pjrt/mlir.h"

static void check_count(int64_t count, const char *name, const uint8_t *data, size_t size) {
  fuzz_check(count >= FY_MLIR_UNREADABLE);
  fuzz_check(count == 0 || memmem(data, size, name, strlen(name)) != NULL);
}

// The copy is no larger than it must be, so that AddressSanitizer sees a read past its end.
static fy_mlir_facts read_text(const char *prefix, const uint8_t *data, size_t size) {
  char *text = calloc(strlen(prefix) + size + 1, 1);
  fuzz_check(text != NULL);
  memcpy(stpcpy(text, prefix), data, size);
  fy_mlir_facts facts = fy_mlir_read_text(text);
  free(text);
  return facts;
}

static bool are_equal(fy_mlir_facts a, fy_mlir_facts b) {
  return a.replicas == b.replicas && a.partitions == b.partitions && a.uses_shardy == b.uses_shardy;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fy_mlir_facts facts;
  if (fy_mlir_is_bytecode(data, size)) {
    fuzz_check(fy_mlir_read_bytecode(data, size, &facts) == NULL);
  } else {
    facts = read_text("", data, size);
    fuzz_check(
        are_equal(facts, read_text("// \"{mhlo.num_partitions = 3} sdy.mesh\n", data, size)));
  }
  check_count(facts.replicas, FY_MLIR_REPLICAS, data, size);
  check_count(facts.partitions, FY_MLIR_PARTITIONS, data, size);
  return 0;
}
