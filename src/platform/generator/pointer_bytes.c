// Runs during the build. Asks LLVM how wide a pointer is in each target's data layout, and writes
// the answers as a header, so that libferry never loads a second LLVM beside XLA's.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <llvm-c/Core.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>

// Zero, with the reason printed, if LLVM has no such target.
static unsigned pointer_bytes(const char *triple) {
  LLVMTargetRef target = NULL;
  char *reason = NULL;
  if (LLVMGetTargetFromTriple(triple, &target, &reason)) {
    (void)fprintf(stderr, "LLVM has no target for '%s': %s\n", triple, reason);
    LLVMDisposeMessage(reason);
    return 0;
  }
  LLVMTargetMachineRef machine = LLVMCreateTargetMachine(
      target, triple, "", "", LLVMCodeGenLevelNone, LLVMRelocDefault, LLVMCodeModelDefault);
  if (machine == NULL) {
    (void)fprintf(stderr, "LLVM cannot generate code for '%s'\n", triple);
    return 0;
  }
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
  unsigned bytes = LLVMPointerSizeForAS(layout, 0);
  LLVMDisposeTargetData(layout);
  LLVMDisposeTargetMachine(machine);
  return bytes;
}

static bool write_definition(FILE *header, const char *argument) {
  const char *equals = strchr(argument, '=');
  if (equals == NULL) {
    (void)fprintf(stderr, "'%s' is not of the form NAME=TRIPLE\n", argument);
    return false;
  }
  const char *triple = equals + 1;
  unsigned bytes = pointer_bytes(triple);
  return bytes > 0 && fprintf(header, "#define FY_POINTER_BYTES_%.*s %u // %s\n",
                              (int)(equals - argument), argument, bytes, triple) > 0;
}

int main(int argc, char **argv) {
  if (argc < 3) {
    (void)fprintf(stderr, "usage: %s HEADER NAME=TRIPLE...\n", argv[0]);
    return EXIT_FAILURE;
  }
  LLVMInitializeAllTargetInfos();
  LLVMInitializeAllTargets();
  LLVMInitializeAllTargetMCs();

  FILE *header = fopen(argv[1], "w");
  if (header == NULL) {
    perror(argv[1]);
    return EXIT_FAILURE;
  }
  bool succeeded = fputs("// Generated from LLVM's data layouts.\n", header) >= 0;
  for (int i = 2; succeeded && i < argc; i++) {
    succeeded = write_definition(header, argv[i]);
  }
  if (fclose(header) != 0 || !succeeded) {
    (void)fprintf(stderr, "%s was not written\n", argv[1]);
    (void)remove(argv[1]);
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
