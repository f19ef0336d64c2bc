#include "xla/pjrt/hlo.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

// These are field numbers in XLA's messages.
enum {
  CONFIGURED_MODULE = 1,
  MODULE_COMPUTATIONS = 3,
  MODULE_ALIASES = 8,
  ALIASES_ENTRIES = 1,
  ALIAS_PARAMETER = 2,
  ALIAS_PARAMETER_INDEX = 3,
  COMPUTATION_INSTRUCTIONS = 2,
  INSTRUCTION_OPCODE = 2,
};

static bool is_text(fy_proto value, const char *text) {
  return value.bytes == strlen(text) && memcmp(value.data, text, value.bytes) == 0;
}

ferry_error *fy_hlo_fetch(fy_hlo *hlo, const PJRT_Api *api, PJRT_Executable *executable) {
  PJRT_Program program = {.struct_size = PJRT_Program_STRUCT_SIZE};
  PJRT_Executable_OptimizedProgram_Args query = {.executable = executable, .program = &program};
  FY_TRY(FY_PJRT_CALL(api, PJRT_Executable_OptimizedProgram, &query));
  hlo->memory = program.code = malloc(fy_max(program.code_size, 1));
  if (hlo->memory == NULL) {
    return fy_out_of_memory();
  }
  FY_TRY(FY_PJRT_CALL(api, PJRT_Executable_OptimizedProgram, &query));
  hlo->module = (fy_proto){(const uint8_t *)program.code, program.code_size};
  fy_proto format = {(const uint8_t *)program.format, program.format_size};
  if (is_text(format, "hlo_with_config")) {
    hlo->module = fy_proto_find(hlo->module, CONFIGURED_MODULE);
  } else if (!is_text(format, "hlo")) {
    return fy_error(FERRY_UNIMPLEMENTED, "the plugin describes the program as \"%.*s\", not as HLO",
                    (int)program.format_size, program.format);
  }
  return NULL;
}

// Both parts are what is still unread.
typedef struct instruction_cursor {
  fy_proto module;
  fy_proto computation;
} instruction_cursor;

static bool next_instruction(instruction_cursor *at, fy_proto *out_instruction) {
  while (!fy_proto_next(&at->computation, COMPUTATION_INSTRUCTIONS, out_instruction)) {
    if (!fy_proto_next(&at->module, MODULE_COMPUTATIONS, &at->computation)) {
      return false;
    }
  }
  return true;
}

ferry_error *fy_hlo_check_feeds(fy_proto module) {
  instruction_cursor at = {.module = module};
  for (fy_proto instruction; next_instruction(&at, &instruction);) {
    fy_proto opcode = fy_proto_find(instruction, INSTRUCTION_OPCODE);
    bool is_infeed = is_text(opcode, "infeed");
    if (is_infeed || is_text(opcode, "outfeed")) {
      return fy_error(FERRY_UNIMPLEMENTED,
                      "it has a stablehlo.%s, which would wait for ever on a queue inside XLA that "
                      "PJRT's C API cannot reach. Use the custom call %s",
                      is_infeed ? "infeed" : "outfeed",
                      is_infeed ? "ferry_infeed_read" : "ferry_outfeed_write");
    }
  }
  return NULL;
}

void fy_hlo_mark_aliased(fy_proto module, bool *is_aliased, size_t count) {
  fy_proto aliases = fy_proto_find(module, MODULE_ALIASES);
  for (fy_proto entry; fy_proto_next(&aliases, ALIASES_ENTRIES, &entry);) {
    // An entry has an index only if XLA has gathered the parameters in one tuple.
    int64_t parameter;
    if (fy_proto_integers(entry, ALIAS_PARAMETER_INDEX, &parameter, 1) == 0) {
      parameter = (int64_t)fy_proto_integer(entry, ALIAS_PARAMETER);
    }
    if ((uint64_t)parameter < count) {
      is_aliased[parameter] = true;
    }
  }
}
