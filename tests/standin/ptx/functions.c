// Reads kernels and functions: their heads, their scopes and their labels.
#include "standin/ptx/parser.h"

#define MAX_DEPTH 64

bool ptx_skip_annotation(parser *self) {
  if (is_word(self->next, ".loc") || is_word(self->next, ".file")) {
    ptx_scan_from(self, self->next.text + strcspn(self->next.text, "\n"));
    return true;
  }
  const char *last = is_word(self->next, ".pragma")    ? ";"
                     : is_word(self->next, ".section") ? "}"
                                                       : NULL;
  while (last != NULL && !ptx_accept(self, last)) {
    ptx_take(self);
  }
  return last != NULL;
}

// A list of targets becomes a branch to each, after one that skips them all.
static void parse_branch_targets(parser *self) {
  ptx_function *function = self->function;
  uint32_t first = function->code.count;
  ptx_add_instruction(self, "bra");
  do {
    ptx_take_label(self);
    ptx_add_instruction(self, "bra");
  } while (ptx_accept(self, ","));
  ptx_expect(self, ";");
  function->code.items[first].target = function->code.count;
}

static bool parse_label(parser *self) {
  token name = self->next;
  if (name.text[name.length + strspn(name.text + name.length, " \t")] != ':') {
    return false;
  }
  ptx_take_name(self);
  APPEND(self->labels) = (label){name, self->function->code.count};
  ptx_expect(self, ":");
  if (ptx_accept(self, ".branchtargets")) {
    parse_branch_targets(self);
  }
  return true;
}

// Gives a scope's branches its labels. Those that name others are left to the scope around it.
static void resolve_labels(parser *self, uint32_t first_label, uint32_t first_branch) {
  uint32_t left = first_branch;
  for (uint32_t i = first_branch; i < self->unresolved.count; i++) {
    label wanted = self->unresolved.items[i];
    uint32_t j = first_label;
    while (j < self->labels.count && !is_same(self->labels.items[j].name, wanted.name)) {
      j++;
    }
    if (j < self->labels.count) {
      self->function->code.items[wanted.position].target = self->labels.items[j].position;
    } else {
      self->unresolved.items[left++] = wanted;
    }
  }
  self->unresolved.count = left;
  self->labels.count = first_label;
}

// Reads a scope whose opening brace has been taken.
static void parse_scope(parser *self, unsigned depth) {
  if (depth > MAX_DEPTH) {
    ptx_refuse(self, "the scopes are nested too deeply");
  }
  uint32_t symbols = self->symbols.count, labels = self->labels.count;
  uint32_t branches = self->unresolved.count;
  while (!ptx_accept(self, "}")) {
    self->statement = self->next.text;
    if (ptx_accept(self, "{")) {
      parse_scope(self, depth + 1);
    } else if (ptx_accept(self, ".reg")) {
      ptx_declare_registers(self);
    } else if (!ptx_declare_variable(self, false) && !ptx_skip_annotation(self) &&
               !parse_label(self)) {
      ptx_parse_instruction(self);
    }
  }
  resolve_labels(self, labels, branches);
  self->symbols.count = symbols;
}

static void parse_body(parser *self) {
  ptx_expect(self, "{");
  parse_scope(self, 0);
  if (self->unresolved.count > 0) {
    label wanted = self->unresolved.items[0];
    self->statement = self->function->code.items[wanted.position].statement;
    ptx_refuse(self, "unknown label %.*s", SPELLING(wanted.name));
  }
  ptx_add_instruction(self, "ret");
}

static void parse_parameters(parser *self, bool is_of_kernel, parameter_list *out_list) {
  bool has_list = ptx_accept(self, "(");
  while (has_list && !ptx_accept(self, ")")) {
    if (out_list->count > 0) {
      ptx_expect(self, ",");
    }
    ptx_parameter declared = ptx_declare_parameter(self, is_of_kernel);
    APPEND(*out_list) = declared;
  }
}

static void parse_extent(parser *self, uint64_t out_extent[3]) {
  for (unsigned axis = 0; axis < 3; axis++) {
    out_extent[axis] = axis == 0 || ptx_accept(self, ",") ? ptx_take_integer(self) : 1;
  }
}

static void parse_cluster(parser *self) {
  uint64_t *size = self->function->cluster;
  parse_extent(self, size);
  if (size[0] * size[1] * size[2] == 0) {
    ptx_refuse(self, "a cluster cannot be empty");
  }
}

static void parse_tuning(parser *self) {
  while (self->next.text[0] == '.') {
    self->statement = self->next.text;
    uint64_t extent[3];
    if (ptx_accept(self, ".reqntid")) {
      parse_extent(self, self->function->required_block);
    } else if (ptx_accept(self, ".maxntid")) {
      parse_extent(self, extent);
      self->function->max_threads = extent[0] * extent[1] * extent[2];
    } else if (ptx_accept(self, ".explicitcluster")) {
      // Otherwise the launch would give the size, and the stand-in does not pass that on.
      ptx_expect(self, ".reqnctapercluster");
      parse_cluster(self);
    } else if (ptx_accept(self, ".reqnctapercluster")) {
      parse_cluster(self);
    } else if (ptx_accept(self, ".minnctapersm") || ptx_accept(self, ".maxnreg")) {
      ptx_take_integer(self);
    } else if (!ptx_accept(self, ".noreturn") && !ptx_skip_annotation(self)) {
      ptx_refuse(self, "unknown directive %.*s", SPELLING(self->next));
    }
  }
}

void ptx_parse_function(parser *self, bool is_kernel) {
  ptx_function *function = ptx_allocate_zeroed(sizeof *function);
  APPEND(self->module->functions) = function;
  *function = (ptx_function){.module = self->module,
                             .is_kernel = is_kernel,
                             .unit = self->unit,
                             .register_count = FIRST_DECLARED_REGISTER,
                             .shared_bytes = self->shared_bytes,
                             .cluster = {1, 1, 1}};
  self->function = function;
  uint32_t symbols = self->symbols.count;
  if (!is_kernel) {
    parse_parameters(self, false, &function->results);
  }
  function->name = ptx_copy_token(ptx_take_name(self));
  parse_parameters(self, is_kernel, &function->parameters);
  parse_tuning(self);
  if (!ptx_accept(self, ";")) {
    parse_body(self);
  }
  self->symbols.count = symbols;
  self->function = NULL;
}
