// Decodes an instruction's guard and operands.
#include "standin/ptx/parser.h"

static operand constant(parser *self, uint64_t value) {
  ptx_function *function = self->function;
  for (uint32_t i = 0; i < function->constants.count; i++) {
    if (function->constants.items[i].lane[0] == value) {
      return ~(operand)i;
    }
  }
  row *added = &APPEND(function->constants);
  EACH_LANE(lane) {
    added->lane[lane] = value;
  }
  return ~(operand)(function->constants.count - 1);
}

instruction *ptx_add_instruction(parser *self, const char *mnemonic) {
  instruction op = ptx_decode_mnemonic(self, (token){mnemonic, strlen(mnemonic)});
  op.statement = self->statement;
  instruction *added = &APPEND(self->function->code);
  *added = op;
  return added;
}

// Adds an instruction that works out an operand of the one that is being read.
static instruction *add_helper(parser *self, const char *mnemonic, operand source) {
  instruction *op = ptx_add_instruction(self, mnemonic);
  op->sources[op->source_count++] = source;
  op->results[op->result_count++] = self->function->register_count++;
  return op;
}

static symbol take_symbol(parser *self) {
  token name = ptx_take_name(self);
  symbol found;
  if (!ptx_find_symbol(self, name, &found)) {
    ptx_refuse(self, "unknown name %.*s", SPELLING(name));
  }
  return found;
}

static operand take_register(parser *self) {
  symbol found = take_symbol(self);
  if (!found.is_register) {
    ptx_refuse(self, "%.*s is not a register", SPELLING(found.name));
  }
  return (operand)found.place;
}

static uint64_t take_offset(parser *self) {
  return ptx_accept(self, "+") || ptx_is_at_number(self) ? ptx_take_integer(self) : 0;
}

static operand take_value(parser *self, const data_type *type) {
  uint32_t special;
  if (ptx_is_at_number(self)) {
    return constant(self, ptx_take_number(self, type));
  }
  if (ptx_accept(self, "!")) {
    return add_helper(self, "not.pred", take_register(self))->results[0];
  }
  if (ptx_find_special(self->next.text, self->next.length, &special)) {
    ptx_take(self);
    instruction *helper = add_helper(self, "mov.u32", ZERO_REGISTER);
    helper->form = &ptx_special_form;
    helper->target = special;
    return helper->results[0];
  }
  symbol found = take_symbol(self);
  return found.is_register ? (operand)found.place : constant(self, found.place + take_offset(self));
}

static void take_source(parser *self, instruction *op) {
  op->sources[op->source_count++] = take_value(self, op->source_type);
}

static void take_result(parser *self, instruction *op) {
  op->results[op->result_count++] = ptx_accept(self, "_") ? SINK_REGISTER : take_register(self);
}

static void take_vector(parser *self, instruction *op, void (*take)(parser *, instruction *)) {
  bool has_braces = ptx_accept(self, "{");
  unsigned length = 0;
  do {
    take(self, op);
  } while (++length < MAX_RESULTS && has_braces && ptx_accept(self, ","));
  if (has_braces) {
    ptx_expect(self, "}");
  }
  bool is_move = op->form == &ptx_pack_form || op->form == &ptx_unpack_form;
  if (is_move ? length == 3 : length != op->vector_length) {
    ptx_refuse(self, "the vector cannot have %u elements", length);
  }
}

static void take_address(parser *self, instruction *op) {
  ptx_expect(self, "[");
  symbol base = take_symbol(self);
  op->sources[op->source_count++] =
      base.is_register ? (operand)base.place : constant(self, base.place);
  op->offset = take_offset(self);
  ptx_expect(self, "]");
  if (base.is_register) {
    return;
  }
  bool is_of_call = op->space == SPACE_PARAMETER && base.space == SPACE_LOCAL;
  if (op->space != base.space && op->space != SPACE_GENERIC && !is_of_call) {
    ptx_refuse(self, "%.*s is in another state space", SPELLING(base.name));
  }
  op->space = base.space;
}

// Reads a list whose opening parenthesis has been taken.
static void take_call_parameters(parser *self, parameter_list *out_list) {
  while (!ptx_accept(self, ")")) {
    if (out_list->count > 0) {
      ptx_expect(self, ",");
    }
    symbol found = take_symbol(self);
    if (found.is_register || found.space != SPACE_LOCAL) {
      ptx_refuse(self, "%.*s is not a parameter", SPELLING(found.name));
    }
    APPEND(*out_list) = (ptx_parameter){found.place, found.bytes};
  }
}

static void take_call(parser *self, instruction *op) {
  op->target = self->function->calls.count;
  call_site *site = &APPEND(self->function->calls);
  *site = (call_site){.statement = self->statement};
  if (ptx_accept(self, "(")) {
    take_call_parameters(self, &site->results);
    ptx_expect(self, ",");
  }
  site->name = ptx_take_name(self);
  if (ptx_accept(self, ",")) {
    ptx_expect(self, "(");
    take_call_parameters(self, &site->arguments);
  }
}

void ptx_take_label(parser *self) {
  token name = ptx_take_name(self);
  APPEND(self->unresolved) = (label){name, self->function->code.count};
}

static void take_operand(parser *self, instruction *op, char letter) {
  switch (letter) {
  case 'd':
  case 'p':
    take_result(self, op);
    if (letter == 'p' && ptx_accept(self, "|")) {
      take_result(self, op);
    }
    break;
  case 's':
    take_source(self, op);
    break;
  case 'D':
  case 'S':
    take_vector(self, op, letter == 'D' ? take_result : take_source);
    break;
  case 'a':
    take_address(self, op);
    break;
  case 'm':
    op->members = take_value(self, op->type);
    break;
  case 'f':
    take_call(self, op);
    break;
  default:
    ptx_take_label(self);
    break;
  }
}

static void take_operands(parser *self, instruction *op) {
  for (const char *letter = op->form->operands; *letter != '\0'; letter++) {
    if (*letter == 'c') {
      op->sources[op->source_count++] = CARRY_REGISTER;
      continue;
    }
    if (*letter == 'o') {
      if (ptx_accept(self, ",")) {
        take_source(self, op);
      }
      continue;
    }
    if (letter != op->form->operands) {
      ptx_expect(self, ",");
    }
    take_operand(self, op, *letter);
  }
  if ((op->flags & FLAG_CARRY_OUT) != 0) {
    op->results[op->result_count++] = CARRY_REGISTER;
  }
  op->needs_scratch = op->result_count > 1;
  for (unsigned i = 0; i < op->source_count; i++) {
    op->needs_scratch |= op->sources[i] == op->results[0] || op->members == op->results[0];
  }
}

// Only its braces tell that a move packs or unpacks.
static const form *form_of_move(const parser *self, const form *plain) {
  const char *mark = self->next.text + strcspn(self->next.text, "{;");
  return *mark != '{' ? plain : mark == self->next.text ? &ptx_unpack_form : &ptx_pack_form;
}

void ptx_parse_instruction(parser *self) {
  bool is_guarded = ptx_accept(self, "@");
  bool is_guard_negated = is_guarded && ptx_accept(self, "!");
  operand guard = is_guarded ? take_register(self) : ZERO_REGISTER;
  instruction op = ptx_decode_mnemonic(self, ptx_take_name(self));
  op.statement = self->statement;
  op.is_guarded = is_guarded;
  op.is_guard_negated = is_guard_negated;
  op.guard = guard;
  if (strcmp(op.form->mnemonic, "mov") == 0 && op.type->name[0] == 'b') {
    op.form = form_of_move(self, op.form);
  }
  take_operands(self, &op);
  ptx_expect(self, ";");
  APPEND(self->function->code) = op;
}
