// This file reads as much of MLIR's bytecode as leads to the outermost operation's attributes.
// StableHLO's portable artifacts are such bytecode, and keep those attributes in the builtin
// dialect.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "xla/pjrt/mlir.h"

#define MAGIC "ML\xEFR"

enum section_id {
  SECTION_STRINGS,
  SECTION_DIALECTS,
  SECTION_ENTRIES, // It holds the attributes, and then the types.
  SECTION_ENTRY_SIZES,
  SECTION_OPERATIONS,
  SECTIONS_USED,
};

enum {
  NEWEST_VERSION = 6,
  SECTION_IS_ALIGNED = 0x80,
  OPERATION_HAS_ATTRIBUTES = 1,
  // These are the builtin dialect's codes.
  ATTRIBUTE_DICTIONARY = 1,
  ATTRIBUTE_STRING = 2,
  ATTRIBUTE_INTEGER = 8,
  TYPE_INTEGER = 0,
};

// This is what is still unread. A read past the end gives zeros and breaks the span for good, so
// that the caller need check only once.
typedef struct span {
  const uint8_t *data;
  size_t bytes;
  bool is_broken;
} span;

static const span broken = {.is_broken = true};

typedef struct table {
  span *items;
  size_t count;
} table;

typedef struct bytecode {
  uint64_t version;
  span sections[SECTIONS_USED];
  table strings;
  table entries; // Those of other dialects are broken.
  size_t attribute_count;
  uint64_t builtin_dialect;
} bytecode;

static span take(span *from, uint64_t bytes) {
  if (from->is_broken || bytes > from->bytes) {
    *from = broken;
    return broken;
  }
  span taken = {from->data, bytes, false};
  *from = (span){from->data + bytes, from->bytes - bytes, false};
  return taken;
}

static uint8_t take_byte(span *from) {
  span byte = take(from, 1);
  return byte.is_broken ? 0 : byte.data[0];
}

// The trailing zeros of a number's first byte count the bytes that follow.
static uint64_t take_number(span *from) {
  uint8_t first = take_byte(from);
  int more = first != 0 ? __builtin_ctz(first) : 8;
  uint64_t rest = 0;
  for (int i = 0; i < more; i++) {
    rest |= (uint64_t)take_byte(from) << (8 * i);
  }
  return first != 0 ? (rest << 8 | first) >> (more + 1) : rest;
}

// Alignment counts from the `start` of the file.
static span take_section(span *from, const uint8_t *start, uint8_t *out_id) {
  uint8_t head = take_byte(from);
  uint64_t bytes = take_number(from);
  uint64_t alignment = head & SECTION_IS_ALIGNED ? take_number(from) : 1;
  if (alignment > 1 && !from->is_broken) {
    take(from, (alignment - (uint64_t)(from->data - start) % alignment) % alignment);
  }
  *out_id = head & (SECTION_IS_ALIGNED - 1);
  return take(from, bytes);
}

static bool read_sections(bytecode *self, span file) {
  const uint8_t *start = file.data;
  take(&file, strlen(MAGIC));
  self->version = take_number(&file);
  while (take_byte(&file) != 0) { // This is the producer's name.
  }
  for (size_t id = 0; id < SECTIONS_USED; id++) {
    self->sections[id] = broken; // A section that the file lacks stays so.
  }
  while (file.bytes > 0) {
    uint8_t id;
    span section = take_section(&file, start, &id);
    if (id < SECTIONS_USED) {
      self->sections[id] = section;
    }
  }
  return !file.is_broken && self->version <= NEWEST_VERSION;
}

// Each item takes at least a byte of `sizes`, so a greater count is false and leaves the table
// empty.
static ferry_error *allocate(table *list, uint64_t count, span sizes) {
  list->count = count <= sizes.bytes ? count : 0;
  list->items = calloc(fy_max(list->count, 1), sizeof *list->items);
  return list->items ? NULL : fy_out_of_memory();
}

static span item_at(const table *list, uint64_t index) {
  return index < list->count ? list->items[index] : broken;
}

static bool is_string(const bytecode *self, uint64_t index, const char *text) {
  span string = item_at(&self->strings, index);
  return string.bytes == strlen(text) + 1 && memcmp(string.data, text, string.bytes) == 0;
}

// The sizes come first, in the reverse of the strings' order.
static ferry_error *read_strings(bytecode *self) {
  span section = self->sections[SECTION_STRINGS];
  uint64_t count = take_number(&section);
  FY_TRY(allocate(&self->strings, count, section));
  for (size_t i = self->strings.count; i > 0; i--) {
    self->strings.items[i - 1].bytes = take_number(&section);
  }
  for (size_t i = 0; i < self->strings.count; i++) {
    self->strings.items[i] = take(&section, self->strings.items[i].bytes);
  }
  return NULL;
}

static void read_dialects(bytecode *self, const uint8_t *start, fy_mlir_facts *facts) {
  span section = self->sections[SECTION_DIALECTS];
  uint64_t count = take_number(&section);
  self->builtin_dialect = UINT64_MAX;
  for (uint64_t i = 0; i < count && !section.is_broken; i++) {
    uint64_t name = take_number(&section);
    // From version 1 on, the lowest bit says that a section with the dialect's version follows.
    if (self->version > 0 && name % 2 == 1) {
      take_section(&section, start, &(uint8_t){0});
    }
    name >>= self->version > 0;
    self->builtin_dialect = is_string(self, name, "builtin") ? i : self->builtin_dialect;
    facts->uses_shardy = facts->uses_shardy || is_string(self, name, "sdy");
  }
}

// The sizes come in groups, each of one dialect. The lowest bit of a size is clear if the entry is
// stored as text.
static ferry_error *read_entries(bytecode *self) {
  span sizes = self->sections[SECTION_ENTRY_SIZES];
  span data = self->sections[SECTION_ENTRIES];
  self->attribute_count = take_number(&sizes);
  uint64_t count = fy_saturating_add(self->attribute_count, take_number(&sizes));
  FY_TRY(allocate(&self->entries, count, sizes));
  size_t filled = 0;
  while (filled < self->entries.count && !sizes.is_broken) {
    bool is_builtin = take_number(&sizes) == self->builtin_dialect;
    for (uint64_t left = take_number(&sizes); left > 0 && filled < self->entries.count; left--) {
      uint64_t size = take_number(&sizes);
      span entry = take(&data, size / 2);
      self->entries.items[filled++] = is_builtin && size % 2 == 1 ? entry : broken;
    }
  }
  return NULL;
}

// Gives what follows the entry's code, which is broken unless the code is that one.
static span open_entry(const bytecode *self, uint64_t index, uint64_t code) {
  span entry = item_at(&self->entries, index);
  return take_number(&entry) == code ? entry : broken;
}

static int64_t read_count(const bytecode *self, uint64_t attribute) {
  span value = open_entry(self, attribute, ATTRIBUTE_INTEGER);
  span type =
      open_entry(self, fy_saturating_add(self->attribute_count, take_number(&value)), TYPE_INTEGER);
  uint64_t bits = take_number(&type) / 4; // The lowest two say whether it is signed.
  // A value that is wider than a byte is stored doubled, with its sign in the lowest bit.
  uint64_t doubled = bits <= 8 ? 2 * (uint64_t)take_byte(&value) : take_number(&value);
  bool is_count =
      !value.is_broken && !type.is_broken && bits <= 64 && doubled > 0 && doubled % 2 == 0;
  return is_count ? (int64_t)(doubled / 2) : FY_MLIR_UNREADABLE;
}

// Returns whether it could read the names of all the attributes.
static bool read_module(const bytecode *self, fy_mlir_facts *facts) {
  span operation = self->sections[SECTION_OPERATIONS];
  take_number(&operation); // How many operations are outermost.
  take_number(&operation); // The first one's name.
  uint8_t parts = take_byte(&operation);
  take_number(&operation); // Its location.
  if (!(parts & OPERATION_HAS_ATTRIBUTES)) {
    return !operation.is_broken;
  }
  span dictionary = open_entry(self, take_number(&operation), ATTRIBUTE_DICTIONARY);
  for (uint64_t left = take_number(&dictionary); left > 0; left--) {
    span key = open_entry(self, take_number(&dictionary), ATTRIBUTE_STRING);
    uint64_t name = take_number(&key);
    uint64_t value = take_number(&dictionary);
    if (key.is_broken || dictionary.is_broken) {
      return false;
    }
    if (is_string(self, name, FY_MLIR_REPLICAS)) {
      facts->replicas = read_count(self, value);
    } else if (is_string(self, name, FY_MLIR_PARTITIONS)) {
      facts->partitions = read_count(self, value);
    }
  }
  return !operation.is_broken && !dictionary.is_broken;
}

static bool has_string(const bytecode *self, const char *text) {
  for (size_t i = 0; i < self->strings.count; i++) {
    if (is_string(self, i, text)) {
      return true;
    }
  }
  return false;
}

static ferry_error *read_file(bytecode *self, span file, fy_mlir_facts *facts, bool *out_is_read) {
  if (!read_sections(self, file)) {
    return NULL;
  }
  FY_TRY(read_strings(self));
  read_dialects(self, file.data, facts);
  FY_TRY(read_entries(self));
  facts->uses_shardy = facts->uses_shardy || has_string(self, FY_MLIR_SHARDY_MESHES);
  *out_is_read = read_module(self, facts);
  return NULL;
}

bool fy_mlir_is_bytecode(const void *program, size_t bytes) {
  return bytes >= strlen(MAGIC) && memcmp(program, MAGIC, strlen(MAGIC)) == 0;
}

// In bytecode that ferry cannot follow, the bare name of an attribute is the only sign of it.
static int64_t guess_count(span file, const char *name) {
  return memmem(file.data, file.bytes, name, strlen(name)) ? FY_MLIR_UNREADABLE : 0;
}

ferry_error *fy_mlir_read_bytecode(const void *program, size_t bytes, fy_mlir_facts *out_facts) {
  span file = {program, bytes, false};
  bytecode self = {0};
  bool is_read = false;
  *out_facts = (fy_mlir_facts){0};
  ferry_error *error = read_file(&self, file, out_facts, &is_read);
  free(self.strings.items);
  free(self.entries.items);
  if (!is_read) {
    out_facts->replicas = guess_count(file, FY_MLIR_REPLICAS);
    out_facts->partitions = guess_count(file, FY_MLIR_PARTITIONS);
  }
  return error;
}
